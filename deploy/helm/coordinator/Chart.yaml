apiVersion: v2
name: coordinator
description: Rarefed's aggregator and control plane
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.25.0-0"
dependencies:
  - {name: base, version: 0.2.0}
