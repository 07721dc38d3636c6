#!/usr/bin/env bash
# What install.sh and uninstall.sh share: options, and the way to each cluster.
# macOS has bash 3.2, so there are no associative arrays, and no array is ever empty.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
objects=$root/apiservice
host_kubeconfig='' host_context='' karmada_kubeconfig='' karmada_context='' namespace='' timeout=300

common_options() {
  cat <<'END'
  --host-kubeconfig FILE     The cluster that runs Karmada's pods. Required.
  --karmada-kubeconfig FILE  The Karmada API server, as an administrator. Required.
  --host-context NAME        A context other than the file's current one.
  --karmada-context NAME     Likewise.
  --namespace NAME           The namespace in the host cluster. Default: where quotaview is
                             installed, else karmada-system.
  --timeout SECONDS          The limit of each wait. Default: 300.
  -h, --help                 Print this.
END
}

step() { printf '==> %s\n' "$*"; }

die() {
  printf 'error: %s\n' "$*" >&2
  exit 1
}

# The calling script defines usage, and own_option NAME VALUE, which fails for an unknown name.
parse_options() {
  local name value
  while (($#)); do
    case $1 in
      -h | --help) usage && exit ;;
      --reset-values) name=$1 value='' ;;
      --*=*) name=${1%%=*} value=${1#*=} ;;
      -*)
        (($# > 1)) || die "$1 is unknown or lacks a value; see --help"
        name=$1 value=$2
        shift
        ;;
      *) die "unexpected argument $1; see --help" ;;
    esac
    shift
    case $name in
      --host-kubeconfig) host_kubeconfig=$value ;;
      --host-context) host_context=$value ;;
      --karmada-kubeconfig) karmada_kubeconfig=$value ;;
      --karmada-context) karmada_context=$value ;;
      --namespace) namespace=$value ;;
      --timeout) timeout=$value ;;
      *) own_option "$name" "$value" || die "unknown option $name; see --help" ;;
    esac
  done
  [[ -r $host_kubeconfig ]] || die "--host-kubeconfig must name a readable file; see --help"
  [[ -r $karmada_kubeconfig ]] || die "--karmada-kubeconfig must name a readable file; see --help"
  [[ $timeout =~ ^[1-9][0-9]*$ ]] || die "--timeout must be a number of seconds"
}

on_host() {
  kubectl --kubeconfig "$host_kubeconfig" --context "$host_context" --namespace "$namespace" "$@"
}

on_karmada() { kubectl --kubeconfig "$karmada_kubeconfig" --context "$karmada_context" "$@"; }

run_helm() {
  helm --kubeconfig "$host_kubeconfig" --kube-context "$host_context" --namespace "$namespace" "$@"
}

# Checks the programs and both clusters, settles the namespace, and makes the private folder $work.
prepare() {
  local program found installed_in
  for program in kubectl helm; do
    command -v "$program" >/dev/null || die "$program is needed, and is not on PATH"
  done
  work=$(mktemp -d)
  # A registration that is unproven when the command ends, however it ends, is taken back.
  undo=:
  trap '"$undo"; rm -rf "$work"' EXIT

  found=$(on_karmada get crd federatedresourcequotas.policy.karmada.io --ignore-not-found -o name)
  [[ $found ]] || die "--karmada-kubeconfig doesn't lead to Karmada. Are the kubeconfigs swapped?"

  found=$(on_karmada get service quotaview -n karmada-system --ignore-not-found \
    -o 'jsonpath={.spec.externalName}')
  if [[ $found == quotaview.*.svc.* ]]; then
    installed_in=$(cut -d . -f 2 <<<"$found")
    [[ ${namespace:=$installed_in} == "$installed_in" ]] ||
      die "quotaview is installed in namespace $installed_in, not $namespace"
  fi
  : "${namespace:=karmada-system}"

  # Both clusters have a karmada-system, and may both have Karmada's CRDs.
  local uid=(get namespace kube-system -o 'jsonpath={.metadata.uid}')
  found=$(on_host "${uid[@]}")
  [[ $found != "$(on_karmada "${uid[@]}")" ]] ||
    die "both kubeconfigs lead to the same API server. Choose with --host-context and --karmada-context"
}

# wait_for WHAT COMMAND...: repeats the command until it succeeds.
wait_for() {
  local what=$1 deadline=$((SECONDS + timeout))
  shift
  until "$@" >"$work/attempt" 2>&1; do
    if ((SECONDS >= deadline)); then
      cat "$work/attempt" >&2
      die "waited ${timeout}s for $what. Run this command again once that is put right."
    fi
    sleep 1
  done
}

# remove COMPONENT: takes one of apiservice/components off Karmada, if it is there.
remove() {
  local folder=$objects/components/$1 found
  case $1 in
    admission) on_karmada delete --ignore-not-found -f "$folder/webhook.yaml" ;;
    metrics)
      on_host delete secret quotaview-metrics --ignore-not-found
      on_karmada delete --ignore-not-found -f "$folder/identity.yaml"
      ;;
    budgets)
      on_karmada delete --ignore-not-found -f "$folder/rbac.yaml"
      found=$(on_karmada get --ignore-not-found -o name -f "$folder/crd.yaml")
      [[ $found ]] || return 0
      # Deleting the CRD would delete the budgets, and with them the quotas that they own.
      found=$(on_karmada get quotabudgets.budget.quotaview.io -o name)
      if [[ $found ]]; then
        echo "QuotaBudgets exist, so they, their CRD and the quotas stamped from them are kept."
      else
        on_karmada delete -f "$folder/crd.yaml"
      fi
      ;;
  esac
}
