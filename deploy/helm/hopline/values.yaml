image:
  repository: hopline
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: []

# Required: what short URLs start with, such as https://go.example.com.
baseUrl: ""

# Required: the name of a Secret with HOPLINE_DATABASE_URL, HOPLINE_CLICKHOUSE_URL and the broker's
# setting. Any other variable in it, such as HOPLINE_ADMIN_KEY, is passed on too.
secret: ""

# redis needs HOPLINE_REDIS_URL in the Secret, and kafka HOPLINE_KAFKA_SERVERS.
broker: redis

# Any other setting, without its prefix. Behind an ingress, TRUSTED_PROXIES is required.
settings: {}

# For Prometheus, which the pods' annotations lead there. No Service has this port.
metricsPort: 9464

edge:
  replicas: 2  # without autoscaling
  autoscaling: {enabled: true, minReplicas: 2, maxReplicas: 20, cpuPercent: 60}
  # A pod runs one edge process, which uses one core at most.
  resources:
    requests: {cpu: "1", memory: 384Mi}
    limits: {memory: 768Mi}
  # A stopping pod serves this long, until no proxy sends it requests.
  stopDelaySeconds: 10
  spool:
    size: 2Gi  # more than SPOOL_SIZE
    storageClass: ""  # the cluster's default. It must be a disk, not a network file system.
    # A stopping pod stays until the workers have stored its clicks, for this long at most.
    drainSeconds: 3600
  service: {type: ClusterIP, annotations: {}}
  ingress:
    enabled: false
    className: ""
    # For ingress-nginx, which would answer 502 for a link whose target is over 4 KB. Its version
    # 1.13.0 refuses the first of these without the second.
    annotations:
      nginx.ingress.kubernetes.io/proxy-buffer-size: 32k
      nginx.ingress.kubernetes.io/proxy-busy-buffers-size: 64k
    hosts: []
    tlsSecret: ""
  nodeSelector: {}
  tolerations: []

admin:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 4, cpuPercent: 70}
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 1Gi}
  service: {type: ClusterIP, annotations: {}}
  ingress:
    enabled: false
    className: ""
    # For ingress-nginx, which would refuse an import over 1 MB, or one that is silent for a minute.
    # Give another controller the same in its own terms. Hopline has its own limit for each route.
    annotations:
      nginx.ingress.kubernetes.io/proxy-body-size: "0"
      nginx.ingress.kubernetes.io/proxy-request-buffering: "off"
      nginx.ingress.kubernetes.io/proxy-read-timeout: "3600"
      # That log would keep the keys and one-time tokens in queries.
      nginx.ingress.kubernetes.io/enable-access-log: "false"
    hosts: []
    tlsSecret: ""
  nodeSelector: {}
  tolerations: []

worker:
  replicas: 2
  autoscaling: {enabled: false, minReplicas: 2, maxReplicas: 8, cpuPercent: 70}
  resources:
    requests: {cpu: 250m, memory: 384Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []

# For every pod, such as a GEOIP_FILE or TEMPLATES.
extraVolumes: []
extraVolumeMounts: []
