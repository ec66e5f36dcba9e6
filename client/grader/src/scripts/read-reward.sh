# shellcheck shell=bash
# Prints the first reward file that exists. The arguments are the extensions, by precedence.
for extension; do
    file=/logs/verifier/reward.$extension
    if [[ -f $file ]]; then printf %s "$(<"$file")" && exit; fi
done
echo 'tests/test.sh wrote no reward' >&2
exit 1
