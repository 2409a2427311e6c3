"""Apache Kafka's own jars, fetched once. `jars.lock` is what jgo resolves for the broker and slf4j-simple."""

import hashlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.progress import track

from onceward_infra import locks
from onceward_infra.errors import Refusal

LOCK = Path(__file__).with_name("jars.lock")


def kafka_jars() -> Path:
    """The folder that holds the jars. It appears whole, with every jar checked, or not at all."""
    lock = LOCK.read_text()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "onceward"
    jars = cache / f"kafka-{hashlib.sha256(lock.encode()).hexdigest()[:12]}"
    if jars.is_dir():
        return jars
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "download.lock").open("w") as turn:
            locks.lock(turn, wait=True)
            if not jars.is_dir():
                _download(lock.splitlines(), cache / "download", jars)
    except OSError as error:
        raise Refusal(f"Cannot keep Apache Kafka in {cache}: {error.strerror}. Set XDG_CACHE_HOME.") from error
    return jars


def _download(pins: list[str], staging: Path, jars: Path) -> None:
    shutil.rmtree(staging, ignore_errors=True)
    (staging / "jars").mkdir(parents=True)
    console = Console(stderr=True)
    console.print("Fetching Apache Kafka (44 MB). This happens once.", highlight=False)
    with ThreadPoolExecutor(6) as pool:
        fetched = pool.map(partial(_fetch, staging), pins)
        for jar in track(fetched, "Apache Kafka", total=len(pins), console=console, transient=True):
            jar.rename(staging / "jars" / jar.name)
    (staging / "jars").rename(jars)
    shutil.rmtree(staging)


def _fetch(staging: Path, pin: str) -> Path:
    from jgo.maven import MavenContext  # slow to import, and needed only once

    coordinates, sha256 = pin.split()
    group, name, version = coordinates.split(":")
    try:
        jar = Path(MavenContext(repo_cache=staging).project(group, name).at_version(version).artifact().resolve())
    except (OSError, RuntimeError) as error:
        raise Refusal(
            f"Could not download {name} {version}, a part of Apache Kafka ({type(error).__name__}). "
            "Check the network and try again, or set kafka.bootstrap_servers to a cluster of your own."
        ) from error
    if hashlib.sha256(jar.read_bytes()).hexdigest() != sha256:
        raise Refusal(f"The download of {jar.name} does not have its pinned SHA-256, and was not used. Try again.")
    return jar
