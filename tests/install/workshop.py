"""A user's machine in a temporary folder: a home, a git repository of the working tree, and commands."""

import os
import pathlib
import re
import shutil
import stat
import subprocess
import uuid

from launch import BUILD, LOOPBACK, Launcher, free_tcp_port

ROOT = BUILD.parent
VERSION = re.search(r'^version = "(.+)"', (ROOT / "pyproject.toml").read_text(), re.MULTILINE)[1]
RDMA_CORE_LIBRARIES = ["lib/*/libibverbs*", "lib/*/librdmacm*", "lib/*/libmlx5*"]
RDMA_CORE_HEADERS = ["include/infiniband", "include/rdma/rdma_cma.h"]
CLI11 = ["include/CLI", "share/cmake/CLI11", "lib/cmake/CLI11"]


def documented(heading):
    """The code block below a heading of installing.md."""
    page = (ROOT / "docs/installing.md").read_text()
    return re.search(rf"^#+ {re.escape(heading)}\n.*?^```\w+\n(.*?)^```", page, re.MULTILINE | re.DOTALL)[1]


class Workshop:
    def __init__(self, folder):
        self.folder = folder
        self.repository = folder / "repository"
        (folder / "tmp").mkdir()
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("VERBSMITH_", "PYTHON", "PYTEST_"))
        } | {
            "TMPDIR": str(folder / "tmp"),
            "VERBSMITH_URL": self.repository.as_uri(),
            "VERBSMITH_DRIVER": "soft",
            "VERBSMITH_FABRIC": uuid.uuid4().hex,
            "CMAKE_BUILD_PARALLEL_LEVEL": os.environ.get("CMAKE_BUILD_PARALLEL_LEVEL", str(os.cpu_count())),
        }
        if shutil.which("ccache"):
            # With the same compiler name and relative paths, these builds reuse the objects of build/.
            self.environment |= {
                "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
                "CCACHE_BASEDIR": str(folder),
                "CCACHE_DIR": self.run("ccache", "--get-config", "cache_dir").strip(),
                "CXX": os.environ.get("CXX", "c++"),
                "SKBUILD_BUILD_DIR": "build",
            }
        self._commit_working_tree()

    def _commit_working_tree(self):
        listing = self.run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=ROOT)
        for name in listing.split("\0"):
            if (ROOT / name).is_file():
                (self.repository / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, self.repository / name)
        self.shell(
            "git init -qb main && git add -A && git -c user.name=test -c user.email= commit -qm Snapshot",
            cwd=self.repository,
            env={"GIT_CONFIG_GLOBAL": os.devnull},
        )

    def attempt(self, *command, cwd=None, env=None):
        return subprocess.run(
            [str(word) for word in command],
            cwd=cwd or self.folder,
            env=self.environment | {name: str(value) for name, value in (env or {}).items()},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *command, **options):
        """The output of a command that must succeed."""
        result = self.attempt(*command, **options)
        assert result.returncode == 0, f"{result.args} ended with {result.returncode}:\n{result.stdout}"
        return result.stdout

    def fail(self, *command, **options):
        """The output of a command that must fail."""
        result = self.attempt(*command, **options)
        assert result.returncode != 0, f"{result.args} succeeded:\n{result.stdout}"
        return result.stdout

    def shell(self, script, within=(), **options):
        return self.run(*within, "bash", "-euc", script, **options)

    def checkout(self, name):
        self.run("git", "clone", "-q", self.repository, name)
        return self.folder / name

    def without(self, *patterns):
        """The start of a command that runs where these files of /usr do not exist."""
        whiteouts = self.folder / f"whiteouts-{uuid.uuid4().hex}"
        usr = pathlib.Path("/usr")
        for path in {path for pattern in patterns for path in usr.glob(pattern)}:
            whiteout = whiteouts / path.parent.resolve().relative_to(usr) / path.name
            whiteout.parent.mkdir(parents=True, exist_ok=True)
            if not whiteout.exists():
                os.mknod(whiteout, stat.S_IFCHR, 0)
        script = 'mount -t overlay -o "lowerdir=$0:/usr" overlay /usr && exec "$@"'
        return ["unshare", "--map-root-user", "--mount", "sh", "-c", script, whiteouts]

    def check_exchange(self, python, prefix, within=(), env=None):
        """Runs the reference exchange, which must import the package from below `prefix`."""
        scripts = [self.repository / name for name in ("tests/install/exchange.py", "examples/ping_pong.py")]
        output = self.run(*within, python, *scripts, env=env)
        assert "answered 100 messages" in output
        assert f"{VERSION} from {prefix}/" in output

    def check_command(self, command, within=()):
        """Runs this `verbsmith`'s own check, then both sides of rdma-core's ping-pong under it."""
        assert VERSION in self.run(*within, command, "--version")
        self.run(*within, command, "check")
        port = free_tcp_port()
        program = ["ibv_rc_pingpong", "-g", 1, "-p", port, "-n", 200, "--chk"]
        options = {"command": command, "within": within, "cwd": self.folder}
        with Launcher() as launcher:
            server = launcher.start(*program, **options).listening_on_tcp(port)
            for output in launcher.converse(server, *program, LOOPBACK, **options):
                assert "200 iters" in output
