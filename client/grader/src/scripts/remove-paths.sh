# shellcheck shell=bash
# Removes each path that is given. If $1 is `compiled`, removes only what Python compiled from it.
for path in "${@:2}"; do
    [[ $1 == compiled ]] || rm -rf -- "$path"
    name=${path##*/}
    if [[ $name == *.py ]]; then
        rm -f -- "${path}"[co] "${path%"$name"}__pycache__/${name%.py}".*.py[co]
    fi
done
