# Values for the prometheus-adapter chart. They give the autoscaler each pod's mean wait for a slot.
rules:
  custom:
    - seriesQuery: aftermath_queue_seconds_count{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      # The adapter keeps three decimals, too few for seconds.
      name: {as: aftermath_queue_milliseconds}
      # Below a request a second, one slow call counts for little. An idle pod reports 0, so that it can be removed.
      metricsQuery: >-
        1000 * sum by (<<.GroupBy>>) (rate(aftermath_queue_seconds_sum{<<.LabelMatchers>>}[1m]))
        / clamp_min(sum by (<<.GroupBy>>) (rate(aftermath_queue_seconds_count{<<.LabelMatchers>>}[1m])), 1)
