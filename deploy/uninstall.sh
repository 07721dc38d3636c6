#!/usr/bin/env bash
# Removes quotaview. Every step can be repeated, so a failed run is simply run again.
set -euo pipefail
# shellcheck source=lib/common.sh
source "$(dirname "$0")/lib/common.sh"

usage() {
  cat <<END
Remove quotaview from both clusters. QuotaBudgets and FederatedResourceQuotas are kept.

Usage: $0 --host-kubeconfig FILE --karmada-kubeconfig FILE [OPTION]...

$(common_options)
END
}

own_option() { return 1; }

pods_are_gone() {
  local pods
  pods=$(on_host get pods -l app.kubernetes.io/name=quotaview,app.kubernetes.io/instance=quotaview -o name) &&
    echo "$pods" && [[ -z $pods ]]
}

parse_options "$@"
prepare

# With no server behind them, one would block workloads and the other namespace deletions.
step "Unregistering the webhook and the API"
remove admission
on_karmada delete --ignore-not-found -k "$objects/registration"

step "Stopping the server in namespace $namespace of the host cluster"
# cert-manager leaves the Secret of a deleted Certificate behind. One that the user named stays.
issued=$(on_host get secret quotaview-serving --ignore-not-found \
  -o 'jsonpath={.metadata.annotations.cert-manager\.io/certificate-name}')
run_helm uninstall quotaview --ignore-not-found
if [[ $issued == quotaview ]]; then on_host delete secret quotaview-serving --ignore-not-found; fi
on_host delete secret quotaview-karmada --ignore-not-found
# A replica that still ran would write its Lease again.
wait_for "the server's pods to end" pods_are_gone

step "Removing the server's identity from Karmada"
remove metrics
remove budgets
on_karmada delete --ignore-not-found -k "$objects/server"
on_karmada delete lease quotaview -n karmada-system --ignore-not-found
on_karmada delete events --all-namespaces --field-selector reportingComponent=quotaview.io/status \
  --wait=false >/dev/null

step "quotaview is removed"
cat <<'END'
If Karmada had handed the status of quotas over, nothing updates it now. To hand it back, take
-federatedResourceQuotaEnforcement out of karmada-controller-manager's --controllers. For Karmada
to enforce quotas, karmada-webhook needs --feature-gates=FederatedQuotaEnforcement=true too.
END
