apiVersion: v2
name: site
description: A hospital's Rarefed node
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.25.0-0"
dependencies:
  - {name: base, version: 0.1.0}
