"""Fixtures for all tests: both databases, the example results, and the shared data."""

import gc
import os
import shutil
from contextlib import ExitStack, closing
from pathlib import Path

import pytest
import sqlalchemy as sa

from registry import Registry
from registry.store.address import Address
from registry.store.migrate import upgrade
from tests import postgres, s3, servers
from tests.lab import Lab

ROOT = Path(__file__).parents[1]
#: A few short runs of ML-Agents and a study. The manual's own project is in `checkout`.
EXAMPLES = ROOT / "tests" / "data" / "examples" / "results"
DIALECTS = ["sqlite", "postgresql"]


#: A test that uses one of these needs real data or another program's server.
SLOW_FIXTURES = {"shared", "postgres_url", "bucket"}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark what `make test-slow` runs, beside the tests that say so themselves."""
    for item in items:
        is_slow = "postgresql" in item.name or item.path.parent.name == "page"
        if is_slow or SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_collection_finish():
    # The collector would take a sixth of the time, walking the imported modules again and again.
    gc.freeze()
    gc.set_threshold(100_000, 10, 10)


def lacks(what):
    """Skip for want of a program. CI installs them all, so there it is a failure."""
    (pytest.fail if os.environ.get("REGISTRY_TEST_NO_SKIPS") else pytest.skip)(what)


@pytest.fixture(autouse=True)
def _no_defaults(monkeypatch):
    for name in ("DB", "TOKEN", "VAULT", "HOST"):
        monkeypatch.delenv(f"REGISTRY_{name}", raising=False)
    monkeypatch.delenv("COLUMNS", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def tmp_path(tmp_path):
    """A folder with no other test's files within three levels above it.

    An ingest searches that far up for a run that encloses its folder.
    """
    (inner := tmp_path / "outer" / "middle" / "inner").mkdir(parents=True)
    return inner


@pytest.fixture(scope="session", autouse=True)
def _compile_each_statement_once():
    """Let all SQLite engines share one cache of compiled SQL, since each test opens new ones."""
    create_engine = sa.create_engine
    first, compiled = create_engine("sqlite://"), sa.util.LRUCache(5000)
    first.connect().close()

    def create_sharing_engine(*arguments, **options):
        engine = create_engine(*arguments, **options)
        if "creator" in options and engine.name == "sqlite":
            engine.dialect = first.dialect  # it is part of the cache's keys
            engine.update_execution_options(compiled_cache=compiled)
        return engine

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sa, "create_engine", create_sharing_engine)
        yield


@pytest.fixture(scope="session")
def shared():
    if not (ROOT.parent / "shared" / "trained").is_dir():
        pytest.skip("no shared folder beside the checkout")
    return (ROOT.parent / "shared").resolve()


@pytest.fixture(scope="session")
def postgres_url():
    """A server on which the tests may create databases and roles."""
    if given := os.environ.get("REGISTRY_TEST_POSTGRES"):
        yield given
        return
    if postgres.binaries() is None:
        lacks("PostgreSQL is not installed, and REGISTRY_TEST_POSTGRES is not set")
    server = postgres.Server()
    yield server.url
    server.remove()


@pytest.fixture(scope="session")
def _sqlite_template(tmp_path_factory):
    path = tmp_path_factory.mktemp("template") / "registry.db"
    upgrade(Address.parse(path))
    return path


@pytest.fixture(scope="session")
def _postgres_template(postgres_url):
    with postgres.database(postgres_url) as url:
        upgrade(Address.parse(url))
        yield url


def _new_database(request, stack, dialect, *, migrated=True):
    if dialect == "sqlite":
        path = request.getfixturevalue("tmp_path_factory").mktemp("database") / "registry.db"
        if migrated:
            shutil.copy(request.getfixturevalue("_sqlite_template"), path)
        return str(path)
    template = request.getfixturevalue("_postgres_template") if migrated else None
    return stack.enter_context(postgres.database(request.getfixturevalue("postgres_url"), template))


@pytest.fixture
def new_database(request):
    """Makes databases: `new_database("postgresql", migrated=False)` gives an empty one's URL."""

    def make(dialect, **options):
        is_slow = request.node.get_closest_marker("slow")
        assert dialect == "sqlite" or is_slow, "a test on PostgreSQL needs @pytest.mark.slow"
        return _new_database(request, stack, dialect, **options)

    with ExitStack() as stack:
        yield make


@pytest.fixture(params=DIALECTS)
def dialect(request):
    return request.param


@pytest.fixture
def database(new_database, dialect):
    """What `--db` takes, for each dialect. It has the schema and no rows."""
    return new_database(dialect)


@pytest.fixture
def registry(database):
    with Registry(database) as opened:
        yield opened


@pytest.fixture
def lite(new_database):
    """For tests that don't depend on the dialect."""
    with Registry(new_database("sqlite")) as opened:
        yield opened


@pytest.fixture(scope="session")
def server():
    running = servers.Server()
    yield running
    running.stop()


@pytest.fixture
def owner(new_database, tmp_path):
    """The registry behind `client`."""
    with Registry(new_database("sqlite"), vault=tmp_path / "vault") as opened:
        yield opened


@pytest.fixture
def client(server, owner):
    with server.of(owner) as opened:
        yield opened


@pytest.fixture
def relay(server):
    with closing(servers.Relay(server.port)) as running:
        yield running


@pytest.fixture(params=[*DIALECTS, "server"])
def anywhere(request, new_database, tmp_path):
    """An empty registry in each database and behind a server, with its vault in `tmp_path`."""
    if request.param == "server":
        yield request.getfixturevalue("client")
        return
    with Registry(new_database(request.param), vault=tmp_path / "vault") as opened:
        yield opened


@pytest.fixture
def bucket(tmp_path):
    """The folder behind s3://bucket, the environment that reaches it, and the server's log."""
    if not s3.has_server():
        lacks("rclone 1.65 or later is not installed")
    folder, log = tmp_path / "store" / "bucket", tmp_path / "store.log"
    folder.mkdir(parents=True)
    with s3.server(folder.parent, log) as env:
        yield folder, env, log


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if program is None:
        lacks("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def lab(tmp_path):
    return Lab(tmp_path)


@pytest.fixture
def results(tmp_path):
    """A copy of the example results, for a test to change."""
    return shutil.copytree(EXAMPLES, tmp_path.resolve() / "game" / "results")


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """A working folder as it is after `make demo`."""
    shutil.copytree(ROOT / "examples" / "results", tmp_path / "examples" / "results")
    monkeypatch.chdir(tmp_path)
    with Registry() as registry:
        registry.ingest("examples/results")


@pytest.fixture(scope="session", params=DIALECTS)
def example_database(request):
    """The example results, ingested once for each dialect. Tests must not write to it."""
    with ExitStack() as stack:
        made = _new_database(request, stack, request.param)
        with Registry(made) as opened:
            opened.ingest(EXAMPLES)
        yield made


@pytest.fixture
def example(example_database):
    with Registry(example_database) as opened:
        yield opened
