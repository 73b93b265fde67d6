apiVersion: v2
name: base
description: Templates that both Rarefed charts use
type: library
version: 0.2.0
