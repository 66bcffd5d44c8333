#!/usr/bin/env bash
# ./run bare runs the README's commands on a copy of this tree, in a new Debian 12 that has nothing but apt.
set -euo pipefail
cd "$(dirname "$0")/.."
source cmake/setup.sh
need_programs mmdebstrap:mmdebstrap:- git:git:-

sources=$(mktemp --suffix=.tar)
trap 'rm -f "$sources"' EXIT
git ls-files -z --cached --others --exclude-standard | tar --null --files-from=- --ignore-failed-read -cf "$sources"
chmod a+r "$sources" # Without root, mmdebstrap reads it as another user.

# The first block of shell commands in the README.
commands=$(awk '/^```sh/ && !done { inside = 1; next } inside && /^```/ { inside = 0; done = 1 } inside' README.md)
[[ $commands == *'./run test'* ]]
export commands

mmdebstrap --variant=apt --format=null \
  --customize-hook='mkdir "$1/heed"' \
  --customize-hook="tar-in $sources /heed" \
  --customize-hook='chroot "$1" env -i PATH=/usr/sbin:/usr/bin HOME=/root ${http_proxy:+"http_proxy=$http_proxy"} sh -exc "cd /heed; $commands"' \
  bookworm
echo "The README's commands pass on a bare Debian 12."
