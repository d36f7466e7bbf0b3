# Prometheus alerts for gpudxd, scraped by a job named gpudx. After a change, run
#   promtool test rules alerts_test.yml
# Tenants choose their own names, so no alert carries one into a pager or a chat.
groups:
  - name: gpudx
    rules:
      - alert: GpudxDown
        expr: up{job="gpudx"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "gpudxd does not answer. Run gpudxctl doctor."

      - alert: GpudxRestartingOften
        expr: changes(gpudx_start_time_seconds[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "gpudxd started {{ $value }} times in 15 minutes. Read its journal."

      - alert: GpudxRestartEndedQueues
        expr: >
          gpudx_restart_queues{outcome="ended"} > 0
          and ignoring (outcome) time() - gpudx_start_time_seconds < 15 * 60
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} queues did not survive a restart. Their tenants must reopen them."

      - alert: GpudxReloadFailed
        expr: gpudx_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The old configuration still holds. gpudxctl reload shows the error."

      # A port that restarts as a queue opens loses its link for seconds.
      - alert: GpudxLinkDown
        expr: gpudx_device_link_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Device {{ $labels.device }} has no link, or its port has not started."

      - alert: GpudxKernelDrops
        expr: rate(gpudx_device_dropped_packets_total{cause="kernel"}[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Device {{ $labels.device }} loses packets before a worker reads them."

      - alert: GpudxTenantTooSlow
        expr: >
          (rate(gpudx_tenant_dropped_packets_total{cause=~"ring_full|overrun"}[2m]) > 0)
          * on (job, instance, tenant) group_left (uid) gpudx_tenant_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Tenant {{ $labels.tenant }} of uid {{ $labels.uid }} loses packets to a full ring."

      - alert: GpudxSendsDropped
        expr: >
          (rate(gpudx_tenant_dropped_packets_total{direction="tx"}[2m]) > 0)
          * on (job, instance, tenant) group_left (uid) gpudx_tenant_info
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Sends of tenant {{ $labels.tenant }} are dropped as {{ $labels.cause }}."

      # A full tx ring is only back pressure.
      - alert: GpudxRingNearlyFull
        expr: >
          gpudx_queue_fill_ratio{direction="rx"} > 0.8
          unless gpudx_queue_ended == 1
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "Queue {{ $labels.queue }} has little room left for a burst."

      - alert: GpudxQueueEnded
        expr: gpudx_queue_ended == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Queue {{ $labels.queue }} has ended but is still held. gpudxctl queues says why."

      - alert: GpudxRmaQueueStopped
        expr: gpudx_queue_rma_stopped == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "RMA queue {{ $labels.queue }} has stopped. gpudxctl queues says why."

      # The other causes are a tenant's own mistakes.
      - alert: GpudxRmaPeersLost
        expr: increase(gpudx_device_rma_faults_total{cause=~"unreachable|device"}[15m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "RMA queues on {{ $labels.device }} keep faulting as {{ $labels.cause }}."

      - alert: GpudxWorkerSaturated
        expr: rate(gpudx_worker_busy_seconds_total[2m]) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Worker {{ $labels.worker }} is over 90% busy. Add workers or spread the flows."

      - alert: GpudxSlowControl
        expr: >
          histogram_quantile(0.9, rate(gpudx_control_request_duration_seconds_bucket[5m])) > 0.3
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "One control request in ten takes over 0.3 s."

      - alert: GpudxRefusals
        expr: rate(gpudx_refusals_total[5m]) > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "The rule {{ $labels.rule }} keeps refusing requests. The journal says whose."

      - alert: GpudxSeriesOmitted
        expr: gpudx_omitted > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} {{ $labels.kind }}s have no series, so no alert covers them."
