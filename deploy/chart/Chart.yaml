apiVersion: v2
name: quotaview
description: The host cluster's half of quotaview. deploy/install.sh installs it along with Karmada's half.
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [karmada, quota]
