#!/bin/sh
# Unpacks the archive in folder $1 into the working folder $2. If that has other code, it changes only the files that
# differ, and loses nothing that the job wrote. A line of the manifest is "SHA1 MODE PATH".
set -eu
export LC_ALL=C
parts=$1 manifest=.training-files new=.training-update
# The folder of all results is shared with other users' jobs. Some volumes have no modes.
[ -d "${2%/*/*}/" ] || { mkdir -p "${2%/*/*}" && { chmod 1777 "${2%/*/*}" || true; }; }
mkdir -p "$2"
cd "$2"
if [ ! -s "$manifest" ]; then
  cat "$parts"/part-* | tar -xzp -o -f - || [ -s "$manifest" ]
  exit
fi
rm -rf "$new"
mkdir "$new"
# With their own times, a changed file might pass for the one in Python's cache.
cat "$parts"/part-* | tar -xzpm -o -f - -C "$new" || [ -s "$new/$manifest" ]
touch "$new/$manifest"
grep -Fxv -f "$new/$manifest" "$manifest" | while IFS= read -r line; do
  file=./${line#* * }
  # Python's cache goes by whole seconds and the size, and code that fails is taken back within a second.
  module=${file##*/}
  rm -f "${file%/*}/__pycache__/${module%.py}".*.pyc
  if [ -L "$file" ] || { [ -f "$file" ] && [ "$(sha1sum <"$file")" = "${line%% *}  -" ]; }; then
    rm -f "$file"
  elif [ -f "$file" ]; then
    mv -f "$file" "$file.before-update"
    echo "$file was changed in the job, and is kept as $file.before-update" >&2
  fi
done
grep -Fx -f "$new/$manifest" "$manifest" >"$new/$manifest.next" || true
grep -Fxv -f "$manifest" "$new/$manifest" | while IFS= read -r line; do
  file=./${line#* * }
  if [ -d "$file" ] || { [ -f "$file" ] && [ "${file%.py}" = "$file" ]; }; then
    echo "$file is the job's own, and stays as it is" >&2
  else
    mkdir -p "${file%/*}"
    mv -f "$new/$file" "$file"
    printf '%s\n' "$line" >>"$new/$manifest.next"
  fi
done
mv -f "$new/$manifest.next" "$manifest"
rm -rf "$new"
