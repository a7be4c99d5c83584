"""Append new Common Crawl dumps to the config, each once."""

from ko_edu_dagster.errors import KoEduError
from ko_edu_dagster.project.config_writer import add_sources
from ko_edu_dagster.project.project import Project
from ko_edu_dagster.sources.commoncrawl.dumps import check_dump, list_dumps
from ko_edu_dagster.sources.source import COMMON_CRAWL_PREFIX, Source
from ko_edu_dagster.utils.progress import log


def append_dumps(project: Project) -> list[str]:
    """Append the dumps from `since` on that are not sources yet and can be read, and return their names."""
    appended = []
    with project.store.lock("dumps"):
        config = project.reload().config
        if not (crawl := config.commoncrawl):
            raise KoEduError(f"{project.config_path} has no [commoncrawl] table. Add one, with `since` = a dump's id.")
        known = {source.dump for source in config.source} | set(crawl.skip)
        for dump in list_dumps(crawl.index_url):
            if dump < crawl.since or dump in known:
                continue
            path = f"{COMMON_CRAWL_PREFIX}{dump}"
            try:
                check_dump(Source(path, base_url=crawl.base_url))
            except KoEduError as error:
                log.warning(f"{dump} is listed but cannot be read yet; it will be tried again next time. {error}")
                continue
            quotas = {"take": crawl.take, "annotate": crawl.annotate}
            appended += add_sources(path, project=project, **quotas, license="Common Crawl terms of use")
    return appended
