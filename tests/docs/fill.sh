#!/usr/bin/env bash
# Prints a template with the pages' code blocks of one language filled in.
#
#   fill.sh LANGUAGE TEMPLATE PAGE...
#
# The line "@djl.md 2@" stands for that page's second block of the language. A block's lines that
# hold only "..." are left out. It fails if a block has no marker, or a marker no block.
set -euo pipefail

language=$1 template=$2
shift 2

declare -A code place used
keys=()
status=0

complain() {
  echo "$*" >&2
  status=1
}

read_page() {
  local page=$1 number=0 count=0 key='' line
  # shellcheck disable=SC2016  # The backticks are Markdown's.
  local fence='^[[:space:]]*```+([^`[:space:]]*)' ellipsis='^[[:space:]]*\.\.\.[[:space:]]*$'
  while IFS= read -r line || [[ $line ]]; do
    ((++number))
    if [[ ! $line =~ $fence ]]; then
      [[ ! $line =~ $ellipsis ]] || line=''
      [[ ! $key ]] || code[$key]+=$line$'\n'
    elif [[ $key ]]; then
      key=''
    elif [[ ${BASH_REMATCH[1]/c++/cpp} == "$language" ]]; then
      key="${page##*/} $((++count))"
      keys+=("$key")
      place[$key]=$page:$number
      # So that the compiler's messages lead to the page.
      if [[ $language == cpp ]]; then
        code[$key]="#line $((number + 1)) \"$page\""$'\n'
      else
        code[$key]="// From $page:$((number + 1))"$'\n'
      fi
    fi
  done <"$page"
  [[ ! $key ]] || complain "${place[$key]}: this block is not closed"
}

for each in "$@"; do read_page "$each"; done

marker='^[[:space:]]*@([^ ]+ [0-9]+)@$'
number=0
while IFS= read -r line || [[ $line ]]; do
  ((++number))
  if [[ ! $line =~ $marker ]]; then
    printf '%s\n' "$line"
    continue
  fi
  key=${BASH_REMATCH[1]}
  [[ ${place[$key]:-} ]] || complain "$template:$number: no $language block matches @$key@"
  used[$key]=true
  printf '%s' "${code[$key]:-}"
  [[ $language != cpp ]] || echo "#line $((number + 1)) \"$template\""
done <"$template"

for key in "${keys[@]}"; do
  [[ ${used[$key]:-} ]] || complain "${place[$key]}: nothing compiles this block. Add @$key@ to $template"
done
exit "$status"
