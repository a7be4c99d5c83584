from tests.project.stateful_fuzz import ProjectFuzzer, skip_slow_steps


def test_the_guarantees_hold_after_random_changes(tmp_path, fake_judge):
    fuzzer = ProjectFuzzer(tmp_path, fake_judge, seed=1)
    with skip_slow_steps():
        fuzzer.run_steps(steps=3)
    assert fuzzer.request_counts
