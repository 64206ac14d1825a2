import subprocess

from launch import BUILD


def test_examples_build_against_the_installed_package(launcher, installed_command, tmp_path):
    prefix = installed_command.parents[1]
    subprocess.run(
        [
            "cmake",
            "-GNinja",
            "-S",
            BUILD.parent / "examples",
            "-B",
            tmp_path,
            f"-DCMAKE_PREFIX_PATH={prefix}",
        ],
        check=True,
    )
    subprocess.run(["cmake", "--build", tmp_path, "--target", "extended-cq"], check=True)
    for driver in "soft", "system":  # under `verbsmith run`, the system's library is the preloaded one
        assert launcher.run(tmp_path / "extended-cq", env={"VERBSMITH_DRIVER": driver}).count("hello") == 3
