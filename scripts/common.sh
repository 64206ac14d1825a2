# Sourced by the other scripts: strict mode, the repository's root as working folder, and messages.
# shellcheck shell=bash
set -euo pipefail

script=$(realpath "$0")
root=$(dirname "$(dirname "$script")")
# shellcheck disable=SC2034  # for scripts that take paths as arguments
caller_folder=$PWD
# Settings that name a file mean one in the caller's folder.
[[ ! -e ${TMPDIR:-} ]] || TMPDIR=$(realpath "$TMPDIR")
[[ ${VERBSMITH_PROFILE:-} =~ ^(ib|mlx5|/.*)?$ ]] || VERBSMITH_PROFILE=$PWD/$VERBSMITH_PROFILE
cd "$root"

say() { echo "${script##*/}: $*" >&2; }

die() {
  say "$*"
  exit 2
}

# Prints the comment at the top of the calling script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$script"; }

case ${1:-} in -h | --help) usage && exit ;; esac
