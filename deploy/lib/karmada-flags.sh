#!/usr/bin/env bash
# Reads from Karmada's Deployments who else writes the status of quotas. Needs common.sh.

# flag_entries NAME COMMAND_LINE: the entries of a list flag, one a line, however it is spelled.
flag_entries() {
  tr -d "\"'" <<<"$2" | sed -E "s/--$1 +/--$1=/g" | tr ' ' '\n' | sed -n "s/^--$1=//p" | tr ',' '\n'
}

# The gate is alpha, so AllAlpha sets it unless it is named.
gate_is_on() {
  local entry named='' alpha=''
  while read -r entry; do
    case $entry in
      FederatedQuotaEnforcement=*) named=${entry#*=} ;;
      AllAlpha=*) alpha=${entry#*=} ;;
    esac
  done <<<"$(flag_entries feature-gates "$1")"
  [[ ${named:-$alpha} =~ ^(1|[tT]|true|True|TRUE)$ ]]
}

# controller_runs NAME COMMAND_LINE: the first entry that names it wins.
controller_runs() {
  local entry entries star=false
  entries=$(flag_entries controllers "$2")
  while read -r entry; do
    case $entry in
      "$1") return 0 ;;
      "-$1") return 1 ;;
      '*') star=true ;;
    esac
  done <<<"${entries:-*}"
  $star
}

# Each installer names the Deployments differently, but the programs are the same.
command_line_of() {
  local containers='.spec.template.spec.containers[*]'
  on_host get deployments \
    -o "jsonpath={range .items[*]}{$containers.command[*]} {$containers.args[*]}{\"\\n\"}{end}" |
    grep -E "(^|/)$1( |\$)" || true
}

# report_status_owner ADMISSION: true or false.
report_status_owner() {
  local manager problem=''
  manager=$(command_line_of karmada-controller-manager)
  if [[ -z $manager || $manager == *$'\n'* ]]; then
    problem="there isn't exactly one karmada-controller-manager in this namespace, so check its flags yourself."
  elif gate_is_on "$manager"; then
    if controller_runs federatedResourceQuotaEnforcement "$manager"; then
      problem="Karmada's enforcement controller writes quota status too."
    fi
  elif controller_runs federatedResourceQuotaStatus "$manager"; then
    problem="Karmada's status controller undoes what quotaview writes to quota status."
  fi

  if [[ -z $problem ]]; then
    echo "Karmada's flags let quotaview own the status of quotas."
  else
    cat <<END
warning: $problem
  The usage API is right either way. For quotaview to own status, karmada-controller-manager needs
    --feature-gates=FederatedQuotaEnforcement=true --controllers=*,-federatedResourceQuotaEnforcement
  Add these entries to any that it already has.
END
    if $1; then
      echo "  Until then Karmada erases the reservations of admission, and quotas can be overrun."
    fi
  fi
  if $1 && gate_is_on "$(command_line_of karmada-webhook)"; then
    echo "warning: karmada-webhook enforces quotas too. Give it --feature-gates=FederatedQuotaEnforcement=false"
  fi
}
