"""A user's C++ project, whose program is one of the examples."""

import shutil

from workshop import documented


def user_project(workshop, folder, commands=""):
    folder.mkdir(exist_ok=True)
    shutil.copy(workshop.repository / "examples/extended_cq.cpp", folder / "app.cpp")
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.22)\nproject(app CXX)\n{commands}"
    )
    return folder


def check_app(workshop, *command, **options):
    assert workshop.run(*command, **options).count('"hello"') == 3


def check_prefix(workshop, prefix, folder, *options):
    """Builds a program against an install, and runs it on its own soft device and on the command's."""
    user_project(workshop, folder, documented("find_package"))
    workshop.run("cmake", "-GNinja", "-Bbuild", f"-DCMAKE_PREFIX_PATH={prefix}", *options, cwd=folder)
    assert f"verbsmith_DIR:PATH={prefix}/" in (folder / "build/CMakeCache.txt").read_text()
    workshop.run("cmake", "--build", "build", cwd=folder)
    check_app(workshop, folder / "build/app")
    command = prefix / "bin/verbsmith"
    check_app(workshop, command, "run", "--", folder / "build/app", env={"VERBSMITH_DRIVER": "system"})
    workshop.check_command(command)
