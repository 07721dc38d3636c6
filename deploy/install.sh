#!/usr/bin/env bash
# Installs or upgrades quotaview. Every step can be repeated, so a failed run is simply run again.
set -euo pipefail
# shellcheck source=lib/common.sh
source "$(dirname "$0")/lib/common.sh"
# shellcheck source=lib/karmada-flags.sh
source "$(dirname "$0")/lib/karmada-flags.sh"

usage() {
  cat <<END
Install or upgrade quotaview. An upgrade keeps the options of earlier runs.

Usage: $0 --host-kubeconfig FILE --karmada-kubeconfig FILE --image IMAGE [OPTION]...

  --image IMAGE              Built from deploy/Dockerfile. Required the first time.
  --set KEY=VALUE            An option from deploy/chart/values.yaml. May be repeated.
  -f, --values FILE          Such options in a file. May be repeated.
  --reset-values             Forget the options of earlier runs.
$(common_options)

Example, with admission and budgets:
  $0 --host-kubeconfig host.config --karmada-kubeconfig karmada.config \\
    --image IMAGE --set admission.enabled=true --set budgets.enabled=true
END
}

chart=(quotaview "$root/deploy/chart")
values=()
keep_values=true

own_option() {
  case $1 in
    --image) values+=(--set-string "image=$2") ;;
    --set) values+=(--set "$2") ;;
    -f | --values) values+=(--values "$2") ;;
    --reset-values) keep_values=false ;;
    *) return 1 ;;
  esac
}

# Renders the chart before anything is changed, which checks the options and tells what they are.
settle_options() {
  : >"$work/earlier.yaml"
  if $keep_values && ! run_helm get values quotaview -o yaml >"$work/earlier.yaml" 2>"$work/error"; then
    grep -q 'release: not found' "$work/error" || die "cannot read the earlier options: $(<"$work/error")"
  fi
  values=(--values "$work/earlier.yaml" ${values[@]+"${values[@]}"})
  run_helm template "${chart[@]}" "${values[@]}" --show-only templates/configmap.yaml >"$work/options" ||
    die "the options are not valid. They are in deploy/chart/values.yaml, and a first install needs --image"
  if is_on metrics; then
    on_host get servicemonitors.monitoring.coreos.com >/dev/null ||
      die "monitoring.enabled needs the Prometheus Operator in the host cluster"
  fi
}

option() { sed -n "s|^ *quotaview.io/$1: \"\\(.*\\)\"\$|\\1|p" "$work/options"; }

is_on() { [[ $(option "$1") == true ]]; }

# The administrator's own address is often a node port or a tunnel, which pods can't use.
find_karmada_service() {
  local services found
  services=$(on_host get services \
    -o 'jsonpath={range .items[*]}{.metadata.name}:{.spec.ports[0].port}{"\n"}{end}')
  found=$(grep -E -- '-apiserver:5443$' <<<"$services" || true)
  [[ $found && $found != *$'\n'* ]] ||
    die "namespace $namespace doesn't have exactly one Service of a Karmada API server." \
      "Pass Karmada's --namespace, or --set karmada.server=URL with an address that pods can reach"
  values+=(--set-string "karmada.server=https://${found%:*}.$namespace.svc:5443")
}

# Applies the kustomization on standard input, to which apiservice/ is "shipped".
apply_on_karmada() {
  mkdir -p "$work/overlay"
  ln -sfn "$objects" "$work/overlay/shipped"
  cat >"$work/overlay/kustomization.yaml"
  on_karmada apply --server-side --force-conflicts --field-manager quotaview-install \
    -k "$work/overlay" >/dev/null
}

apply_server_objects() {
  local name components=''
  for name in budgets metrics tenants; do
    if is_on $name; then components+="shipped/components/$name,"; fi
  done
  apply_on_karmada <<END
resources: [shipped/server]
components: [$components]
patches:
- target: {kind: Service}
  patch: |
    - {op: replace, path: /spec/externalName, value: quotaview.$namespace.svc.$(option cluster-domain)}
END
  if is_on budgets; then
    wait_for "QuotaBudgets to be served" on_karmada get --raw /apis/budget.quotaview.io/v1alpha1/quotabudgets?limit=1
  fi
}

# read_secret KEY FILE KUBECTL...: fails while the key is empty. Secrets travel in files, since
# other users can see command lines.
read_secret() {
  local key=$1 file=$2
  shift 2
  "$@" -o "jsonpath={.data.${key//./\\.}}" | base64 --decode >"$file" && [[ -s $file ]]
}

# store_on_host SECRET TOKEN_FILE CA_FILE
store_on_host() {
  on_host create secret generic "$1" --from-file "token=$2" --from-file "ca.crt=$3" --dry-run=client -o yaml |
    on_host apply --server-side --force-conflicts --field-manager quotaview-install -f - >/dev/null
}

copy_credentials() {
  local secret=(on_karmada get secret quotaview-token -n karmada-system)
  wait_for "Karmada's token controller to fill in Secret karmada-system/quotaview-token" \
    read_secret token "$work/token" "${secret[@]}"
  # The token's CA fits Karmada's Service, and the kubeconfig's may fit an address outside.
  read_secret ca.crt "$work/karmada.crt" "${secret[@]}" || true
  {
    echo
    on_karmada config view --minify --flatten \
      -o 'jsonpath={.clusters[0].cluster.certificate-authority-data}' | base64 --decode
  } >>"$work/karmada.crt"
  grep -q CERTIFICATE "$work/karmada.crt" ||
    die "Karmada's CA is unknown. Give --karmada-kubeconfig a certificate-authority"
  store_on_host quotaview-karmada "$work/token" "$work/karmada.crt"
  values+=(--set-string "karmada.credentialsChecksum=$(cat "$work/token" "$work/karmada.crt" | cksum)")
}

roll_out() {
  # An interrupted Helm leaves a record that makes it refuse every later run.
  on_host delete secrets >/dev/null \
    -l 'owner=helm,name=quotaview,status in (pending-install,pending-upgrade,pending-rollback)'
  run_helm upgrade --install "${chart[@]}" --reset-values "${values[@]}" >/dev/null
  on_host rollout status deployment/quotaview --timeout "${timeout}s" ||
    die "the server is not ready. Find out why, and run this command again:" \
      "kubectl -n $namespace describe pods -l app.kubernetes.io/name=quotaview, and their logs"
}

read_serving_ca() {
  local secret
  secret=$(option certificate-secret)
  if [[ $secret ]]; then
    wait_for "ca.crt in Secret $namespace/$secret of the host cluster" \
      read_secret ca.crt "$work/serving.crt" on_host get secret "$secret"
  else
    wait_for "ca.crt in Secret karmada-system/quotaview-tls" \
      read_secret ca.crt "$work/serving.crt" on_karmada get secret quotaview-tls -n karmada-system
  fi
}

# register KUSTOMIZATION_LINE KIND POINTER: applies an object with its caBundle already in place.
register() {
  apply_on_karmada <<END
$1
patches:
- target: {kind: $2}
  patch: |
    - {op: add, path: $3/caBundle, value: "$(base64 <"$work/serving.crt" | tr -d '\n')"}
END
}

api_answers() {
  on_karmada get --raw '/apis/usage.quotaview.io/v1alpha1/quotausages?limit=1' >/dev/null &&
    on_karmada get quotausages.usage.quotaview.io -n karmada-system
}

# Left in place, an APIService that doesn't answer would block every namespace deletion.
unregister_api() { on_karmada delete --ignore-not-found -k "$objects/registration"; }

warn_of_silent_api() {
  echo "warning: no namespace can be deleted until the API answers, or you run: kubectl delete -k $objects/registration" >&2
}

register_api() {
  local existed
  existed=$(on_karmada get --ignore-not-found -o name -f "$objects/registration/apiservice.yaml")
  if [[ $existed ]]; then undo=warn_of_silent_api; else undo=unregister_api; fi
  register 'resources: [shipped/registration]' APIService /spec
  wait_for "Karmada to reach quotaview.$namespace.svc.$(option cluster-domain)" api_answers
  undo=:
}

# A dry run reserves nothing. Refusals by others, such as Karmada's own webhook, don't count.
webhook_answers() {
  on_karmada create --dry-run=server -f - >"$work/probe" 2>&1 <<'END' || ! grep resourcebinding.quotaview.io "$work/probe"
apiVersion: work.karmada.io/v1alpha2
kind: ResourceBinding
metadata: {generateName: quotaview-probe-, namespace: karmada-system}
spec:
  resource: {apiVersion: apps/v1, kind: Deployment, namespace: karmada-system, name: quotaview-probe}
  replicaRequirements: {resourceRequest: {cpu: 1m}}
END
}

webhook_was_called() {
  on_karmada get --raw /metrics >"$work/metrics" &&
    grep -q '^apiserver_admission_webhook_request_total.*resourcebinding.quotaview.io' "$work/metrics"
}

unregister_webhook() { remove admission; }

register_webhook() {
  # An interrupted upgrade must not switch off a webhook that works.
  on_karmada get -f "$objects/components/admission/webhook.yaml" >/dev/null 2>&1 || undo=unregister_webhook
  register 'components: [shipped/components/admission]' ValidatingWebhookConfiguration /webhooks/0/clientConfig
  # A webhook has no status, so only a call shows that it is in force. Workloads stall while it is
  # out of reach, so it may fail only a few times.
  local failures=0 unseen=0
  while ((failures < 3)); do
    sleep 2
    if ! webhook_answers >&2; then
      failures=$((failures + 1))
    elif webhook_was_called; then
      return
    elif ((++unseen == 10)); then
      echo "warning: no call to the webhook was seen, so it is unchecked. The dry run gave: $(<"$work/probe")"
      return
    fi
  done
  undo=unregister_webhook
  die "Karmada can't call the webhook, so it was removed and admission is off. If Karmada's API server" \
    "is on the host network, add its nodes to admission.networkPolicy.from. Then run this command again."
}

equip_prometheus() {
  wait_for "Karmada's token controller to fill in Secret karmada-system/quotaview-metrics-token" \
    read_secret token "$work/metrics-token" on_karmada get secret quotaview-metrics-token -n karmada-system
  store_on_host quotaview-metrics "$work/metrics-token" "$work/serving.crt"
  if [[ -z $(option certificate-secret) ]]; then
    echo "note: Prometheus has a copy of the self-managed CA. Run this command again after each renewal."
  fi
}

parse_options "$@"
prepare
settle_options
on_host get namespace "$namespace" >/dev/null || die "pass the host cluster's --namespace"
on_karmada get namespace karmada-system >/dev/null || die "create that namespace on Karmada"
[[ $(option karmada-server) ]] || find_karmada_service

step "Creating the server's identity on Karmada"
apply_server_objects
copy_credentials

# The webhook goes before its port does, or bindings couldn't be written.
is_on admission || remove admission

step "Starting the server in namespace $namespace of the host cluster"
roll_out
read_serving_ca

step "Registering the API"
register_api
if is_on admission; then
  step "Registering the admission webhook"
  register_webhook
  undo=:
fi
if is_on metrics; then equip_prometheus; else remove metrics; fi
is_on budgets || remove budgets

step "The API answers. Try: kubectl --kubeconfig $karmada_kubeconfig${karmada_context:+ --context $karmada_context} get quotausages -A"
for name in status admission budgets tenants metrics; do
  if is_on $name; then echo "$name: on"; else echo "$name: off"; fi
done
if is_on status || is_on admission; then report_status_owner "$(option admission)"; fi
