# shellcheck shell=bash
# Prints the repository that contains this directory, or else one up to two levels below it. Of
# several, it prefers the one that has the file $1.
is_repository() { [[ -e $1/.git ]] && git --git-dir="$1/.git" rev-parse --quiet --verify 'HEAD^{tree}' &>/dev/null; }

current=$(pwd -P)
ancestor=$current
while [[ $ancestor == /?* ]]; do
    if is_repository "$ancestor"; then printf %s "$ancestor" && exit; fi
    ancestor=${ancestor%/*}
done
[[ $current != / ]] || exit 0
selected=
for descendant in "$current"/* "$current"/*/*; do
    if is_repository "$descendant" && [[ ! $selected || ! -e $selected/$1 && -e $descendant/$1 ]]; then
        selected=$descendant
    fi
done
printf %s "$selected"
