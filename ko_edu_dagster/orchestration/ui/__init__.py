"""`ko-edu ui`: the server process, its access control, and the pages that are added to Dagster's."""
