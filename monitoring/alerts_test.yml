# promtool test rules alerts_test.yml
# Each case has series that must fire beside series that must not, at a sample a minute.
rule_files: [alerts.yml]
evaluation_interval: 1m

tests:
  - name: "GpudxDown, but not for a restart, or for another job"
    interval: 1m
    input_series:
      - series: up{job="gpudx",instance="a"}
        values: 1 0x9
      - series: up{job="gpudx",instance="b"}
        values: 1 1 1 1 0 0 1
      - series: up{job="node",instance="a"}
        values: 0x9
    alert_rule_test:
      - {eval_time: 2m, alertname: GpudxDown, exp_alerts: []}
      - eval_time: 5m
        alertname: GpudxDown
        exp_alerts:
          - exp_labels: {severity: critical, job: gpudx, instance: a}
            exp_annotations:
              summary: "gpudxd does not answer. Run gpudxctl doctor."

  - name: "GpudxRestartingOften, but not for two restarts, and not for ever"
    interval: 1m
    input_series:
      - series: gpudx_start_time_seconds
        values: 0 60 120 120 240x30
    alert_rule_test:
      - {eval_time: 3m, alertname: GpudxRestartingOften, exp_alerts: []}
      - eval_time: 5m
        alertname: GpudxRestartingOften
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "gpudxd started 3 times in 15 minutes. Read its journal."
      - {eval_time: 20m, alertname: GpudxRestartingOften, exp_alerts: []}

  - name: "GpudxRestartEndedQueues, but not for resumed queues, and not for ever"
    interval: 1m
    input_series:
      - series: gpudx_restart_queues{instance="a",outcome="ended"}
        values: 2x30
      - series: gpudx_restart_queues{instance="b",outcome="ended"}
        values: 0x30
      - series: gpudx_restart_queues{instance="b",outcome="resumed"}
        values: 9x30
      - series: gpudx_start_time_seconds{instance="a"}
        values: 0x30
      - series: gpudx_start_time_seconds{instance="b"}
        values: 0x30
    alert_rule_test:
      - eval_time: 5m
        alertname: GpudxRestartEndedQueues
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, outcome: ended}
            exp_annotations:
              summary: "2 queues did not survive a restart. Their tenants must reopen them."
      - {eval_time: 16m, alertname: GpudxRestartEndedQueues, exp_alerts: []}

  - name: "GpudxReloadFailed, but not if it is soon mended"
    interval: 1m
    input_series:
      - series: gpudx_config_last_reload_successful
        values: 1 0 0 1 0x6 1x5
    alert_rule_test:
      - {eval_time: 2m, alertname: GpudxReloadFailed, exp_alerts: []}
      - eval_time: 10m
        alertname: GpudxReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: "The old configuration still holds. gpudxctl reload shows the error."
      - {eval_time: 12m, alertname: GpudxReloadFailed, exp_alerts: []}

  - name: "GpudxLinkDown, but not for a flap"
    interval: 1m
    input_series:
      - series: gpudx_device_link_up{device="a"}
        values: 1 0x9
      - series: gpudx_device_link_up{device="b"}
        values: 1 0 0 1 0 0 1
    alert_rule_test:
      - {eval_time: 2m, alertname: GpudxLinkDown, exp_alerts: []}
      - eval_time: 5m
        alertname: GpudxLinkDown
        exp_alerts:
          - exp_labels: {severity: critical, device: a}
            exp_annotations:
              summary: "Device a has no link, or its port has not started."

  - name: "GpudxKernelDrops, but not for one burst, or another cause"
    interval: 1m
    input_series:
      - series: gpudx_device_dropped_packets_total{device="a",cause="kernel"}
        values: 0+1x20
      - series: gpudx_device_dropped_packets_total{device="b",cause="kernel"}
        values: 0x8 9000x9
      - series: gpudx_device_dropped_packets_total{device="b",cause="ring_full"}
        values: 0+60x20
    alert_rule_test:
      - {eval_time: 4m, alertname: GpudxKernelDrops, exp_alerts: []}
      - eval_time: 10m
        alertname: GpudxKernelDrops
        exp_alerts:
          - exp_labels: {severity: warning, device: a, cause: kernel}
            exp_annotations:
              summary: "Device a loses packets before a worker reads them."

  - name: "GpudxTenantTooSlow, but not for old losses, or the kernel's"
    interval: 1m
    input_series:
      - series: gpudx_tenant_dropped_packets_total{tenant="1",cause="ring_full"}
        values: 0+60x20
      - series: gpudx_tenant_dropped_packets_total{tenant="2",cause="ring_full"}
        values: 500x20
      - series: gpudx_tenant_dropped_packets_total{tenant="2",cause="kernel"}
        values: 0+60x20
      - series: gpudx_tenant_info{tenant="1",uid="1000",name="x"}
        values: 1x40
      - series: gpudx_tenant_info{tenant="2",uid="1001",name="x"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 4m, alertname: GpudxTenantTooSlow, exp_alerts: []}
      - eval_time: 10m
        alertname: GpudxTenantTooSlow
        exp_alerts:
          - exp_labels: {severity: warning, tenant: "1", uid: "1000", cause: ring_full}
            exp_annotations:
              summary: "Tenant 1 of uid 1000 loses packets to a full ring."

  - name: "GpudxSendsDropped, but not for received packets"
    interval: 1m
    input_series:
      - series: gpudx_tenant_dropped_packets_total{tenant="1",direction="tx",cause="refused"}
        values: 0+60x20
      - series: gpudx_tenant_dropped_packets_total{tenant="1",direction="tx",cause="unreachable"}
        values: 7x20
      - series: gpudx_tenant_dropped_packets_total{tenant="1",direction="rx",cause="too_large"}
        values: 0+60x20
      - series: gpudx_tenant_info{tenant="1",uid="1000",name="x"}
        values: 1x40
    alert_rule_test:
      - {eval_time: 4m, alertname: GpudxSendsDropped, exp_alerts: []}
      - eval_time: 10m
        alertname: GpudxSendsDropped
        exp_alerts:
          - exp_labels: {severity: warning, tenant: "1", uid: "1000", direction: tx, cause: refused}
            exp_annotations:
              summary: "Sends of tenant 1 are dropped as refused."

  - name: "GpudxRingNearlyFull, but not at three quarters, on tx, or once ended"
    interval: 1m
    input_series:
      - series: gpudx_queue_fill_ratio{queue="1",direction="rx"}
        values: 0.9x20
      - series: gpudx_queue_fill_ratio{queue="2",direction="rx"}
        values: 0.75x20
      - series: gpudx_queue_fill_ratio{queue="3",direction="tx"}
        values: 1x20
      - series: gpudx_queue_fill_ratio{queue="4",direction="rx"}
        values: 1x20
      - series: gpudx_queue_ended{queue="1",direction="rx"}
        values: 0x20
      - series: gpudx_queue_ended{queue="4",direction="rx"}
        values: 1x20
    alert_rule_test:
      - {eval_time: 4m, alertname: GpudxRingNearlyFull, exp_alerts: []}
      - eval_time: 10m
        alertname: GpudxRingNearlyFull
        exp_alerts:
          - exp_labels: {severity: info, queue: "1", direction: rx}
            exp_annotations:
              summary: "Queue 1 has little room left for a burst."

  - name: "GpudxQueueEnded, but not if the tenant closes it"
    interval: 1m
    input_series:
      - series: gpudx_queue_ended{queue="1"}
        values: 0 1x20
      - series: gpudx_queue_ended{queue="2"}
        values: 0 1 1 stale
      - series: gpudx_queue_ended{queue="3"}
        values: 0x20
    alert_rule_test:
      - {eval_time: 2m, alertname: GpudxQueueEnded, exp_alerts: []}
      - eval_time: 7m
        alertname: GpudxQueueEnded
        exp_alerts:
          - exp_labels: {severity: warning, queue: "1"}
            exp_annotations:
              summary: "Queue 1 has ended but is still held. gpudxctl queues says why."

  - name: "GpudxWorkerSaturated, but not at 85%"
    interval: 1m
    input_series:
      - series: gpudx_worker_busy_seconds_total{worker="0"}
        values: 0+57x20
      - series: gpudx_worker_busy_seconds_total{worker="1"}
        values: 0+51x20
    alert_rule_test:
      - {eval_time: 9m, alertname: GpudxWorkerSaturated, exp_alerts: []}
      - eval_time: 15m
        alertname: GpudxWorkerSaturated
        exp_alerts:
          - exp_labels: {severity: warning, worker: "0"}
            exp_annotations:
              summary: "Worker 0 is over 90% busy. Add workers or spread the flows."

  - name: "GpudxSlowControl, but not for a rare slow request, or for none"
    interval: 1m
    input_series:
      - series: gpudx_control_request_duration_seconds_bucket{instance="a",le="0.3"}
        values: 0+50x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="a",le="3"}
        values: 0+60x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="a",le="+Inf"}
        values: 0+100x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="b",le="0.3"}
        values: 0+95x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="b",le="3"}
        values: 0+95x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="b",le="+Inf"}
        values: 0+100x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="c",le="0.3"}
        values: 5x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="c",le="3"}
        values: 5x30
      - series: gpudx_control_request_duration_seconds_bucket{instance="c",le="+Inf"}
        values: 50x30
    alert_rule_test:
      - {eval_time: 9m, alertname: GpudxSlowControl, exp_alerts: []}
      - eval_time: 20m
        alertname: GpudxSlowControl
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations:
              summary: "One control request in ten takes over 0.3 s."

  - name: "GpudxRefusals, but not for one mistake"
    interval: 1m
    input_series:
      - series: gpudx_refusals_total{rule="queues"}
        values: 0+1x30
      - series: gpudx_refusals_total{rule="ports"}
        values: 0x18 3x10
    alert_rule_test:
      - {eval_time: 10m, alertname: GpudxRefusals, exp_alerts: []}
      - eval_time: 20m
        alertname: GpudxRefusals
        exp_alerts:
          - exp_labels: {severity: info, rule: queues}
            exp_annotations:
              summary: "The rule queues keeps refusing requests. The journal says whose."

  - name: "GpudxSeriesOmitted, but not at zero"
    interval: 1m
    input_series:
      - series: gpudx_omitted{kind="tenant"}
        values: 12x30
      - series: gpudx_omitted{kind="queue"}
        values: 0x30
    alert_rule_test:
      - {eval_time: 10m, alertname: GpudxSeriesOmitted, exp_alerts: []}
      - eval_time: 20m
        alertname: GpudxSeriesOmitted
        exp_alerts:
          - exp_labels: {severity: info, kind: tenant}
            exp_annotations:
              summary: "12 tenants have no series, so no alert covers them."

  - name: "GpudxRmaQueueStopped, but not if the tenant recovers"
    interval: 1m
    input_series:
      - series: gpudx_queue_rma_stopped{queue="1"}
        values: 0 1x20
      - series: gpudx_queue_rma_stopped{queue="2"}
        values: 0 1 1 0x20
    alert_rule_test:
      - {eval_time: 2m, alertname: GpudxRmaQueueStopped, exp_alerts: []}
      - eval_time: 7m
        alertname: GpudxRmaQueueStopped
        exp_alerts:
          - exp_labels: {severity: warning, queue: "1"}
            exp_annotations:
              summary: "RMA queue 1 has stopped. gpudxctl queues says why."

  - name: "GpudxRmaPeersLost, but not for one, or for a tenant's mistakes"
    interval: 1m
    input_series:
      - series: gpudx_device_rma_faults_total{device="a",cause="unreachable"}
        values: 0x16 1+1x10
      - series: gpudx_device_rma_faults_total{device="a",cause="range"}
        values: 0+5x30
      - series: gpudx_device_rma_faults_total{device="b",cause="unreachable"}
        values: 0x16 1x10
    alert_rule_test:
      - {eval_time: 17m, alertname: GpudxRmaPeersLost, exp_alerts: []}
      - eval_time: 22m
        alertname: GpudxRmaPeersLost
        exp_alerts:
          - exp_labels: {severity: warning, device: a, cause: unreachable}
            exp_annotations:
              summary: "RMA queues on a keep faulting as unreachable."
