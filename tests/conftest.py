"""Keeps every test on loopback, and builds small real data and encoders for them."""

import atexit
import os
import shutil
import signal
import tempfile
from pathlib import Path

import pytest

# Set before Ray, MLflow or the hub client is imported. A Ray head asks the cloud metadata addresses where it
# is unless a file in the home folder tells it, so the tests have a home of their own.
HOME = Path(tempfile.mkdtemp(prefix="vqa-ray-home-"))
atexit.register(shutil.rmtree, HOME, ignore_errors=True)
(HOME / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
os.environ.setdefault("HF_HOME", str(Path.home() / ".cache" / "huggingface"))
os.environ.update(
    HOME=str(HOME),
    RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
    RAY_USAGE_STATS_ENABLED="0",
    RAY_USAGE_STATS_REPORT_URL="",  # A head would still report that its reports are off.
    GLOO_SOCKET_IFNAME="lo0" if os.uname().sysname == "Darwin" else "lo",
    MLFLOW_DISABLE_TELEMETRY="true",
    HF_HUB_DISABLE_TELEMETRY="1",
    DO_NOT_TRACK="1",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",  # Until a test starts its own S3 server.
    AWS_ACCESS_KEY_ID="AKIAOFTHETESTS",
    AWS_SECRET_ACCESS_KEY="the-secret-of-the-tests",
)
# A shell starts a background job with Ctrl-C ignored, and the commands under test would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
if "PYTEST_XDIST_WORKER" in os.environ:  # A team of threads crawls when the other worker holds one of its cores.
    os.environ.update(OMP_NUM_THREADS="1", OMP_WAIT_POLICY="PASSIVE")
UNSET = "RAY_ADDRESS MLFLOW_TRACKING_URI VQA_RAY_WORKSPACE VQA_RAY_TOKEN XDG_CACHE_HOME AWS_PROFILE AWS_ENDPOINT_URL_S3"
for name in UNSET.split():
    os.environ.pop(name, None)


@pytest.fixture(scope="session")
def real_data():
    folder = Path(os.environ.get("VQA_RAY_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("needs the third-party data sets; point VQA_RAY_TEST_DATA at them")
    return folder


@pytest.fixture(scope="session")
def toys(tmp_path_factory):
    from tests.toys import Toys

    return Toys.build(tmp_path_factory.mktemp("toys"))


@pytest.fixture(scope="session")
def registered(toys, tmp_path_factory):
    """Not to be changed. Each task has a champion; vqa/2 is another good version, and vqa/3 a damaged one."""
    from tests.servers import register_all

    return register_all(toys, tmp_path_factory.mktemp("registered"))


@pytest.fixture
def champions(registered, tmp_path):
    """A copy of `registered`."""
    return registered.at(shutil.copytree(registered.root, tmp_path / "champions"))


@pytest.fixture
def workspace(tmp_path):
    from vqa_ray.workspace import Workspace

    return Workspace.at(tmp_path / "workspace")


@pytest.fixture(scope="session")
def s3():
    from tests.buckets import s3_server

    with s3_server() as server:
        yield server


@pytest.fixture
def bucket(s3):
    return s3.new_bucket()


@pytest.fixture
def page():
    """A tab of a headless browser, in which no host's name resolves."""
    if not (chromium := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH; see make programs")
    from playwright.sync_api import sync_playwright

    options = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium, args=options) as browser:
        yield browser.new_page()
