# shellcheck shell=bash
# Applies the patch on standard input to the stage, exactly, and prints what changed in git's raw format.
patch=${private:?}/patch.diff
cat >"$patch"
cp "${store:?}/index" "$store/stage"
if [[ -s $patch ]]; then git_in_stage apply --cached --whitespace=nowarn "$patch"; fi
rm "$patch"
git_in_stage diff-index --cached -z --no-renames HEAD --
