# shellcheck shell=sh
# An Airbyte source that prints the files in its folder, and saves the inputs of each read there.
here=$(dirname "$0")
if [ "$1" != read ]; then exec cat "$here/$1.jsonl"; fi

number=0
until mkdir "$here/read-$number" 2>/dev/null; do number=$((number + 1)); done
given=$here/read-$number
echo "$*" >"$given/arguments"
shift
while [ $# -gt 0 ]; do
    cat "$2" >"$given/${1#--}"
    shift 2
done

# Waits for a file, but never outlives the runner. The scripts of reads call this.
# shellcheck disable=SC2317,SC2329
await() {
    until [ -e "$here/$1" ]; do
        kill -0 $PPID 2>/dev/null || exit 1
        sleep 0.05
    done
}

script=$here/script-$number
[ -e "$script" ] || script=$here/script
# shellcheck source=/dev/null
. "$script"
