apiVersion: v2
name: hopline
description: Hopline's edges, admins and workers. The database, the broker and ClickHouse are yours.
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.27.0-0"
