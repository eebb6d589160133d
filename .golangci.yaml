version: "2"

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - misspell
    - nilerr
    - nolintlint
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    presets:
      - std-error-handling

  settings:
    errcheck:
      exclude-functions:
        # Deferred after a commit, it has nothing to report.
        - (github.com/jackc/pgx/v5.Tx).Rollback

    # A package imports only those on rows below its own. From the top: cmd/mqtd, daemon, apply and console, lifecycle and report,
    # feed and subscriber, install, citus and immediate, deferred, staging, catalog, planner, parse, rel, and then the leaves.
    # Each rule names the next row up; the compiler refuses the others as cycles. Tests may reach upwards.
    depguard:
      rules:
        console:
          list-mode: lax
          files: ["${config-path}/internal/console/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/lifecycle, desc: the web page only reads}
        apply:
          list-mode: lax
          files: ["${config-path}/internal/apply/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/daemon, desc: it is on a higher row}
        lifecycle:
          list-mode: lax
          files: ["${config-path}/internal/lifecycle/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/apply, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/internal/report, desc: it is on the same row}
        report:
          list-mode: lax
          files: ["${config-path}/internal/report/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/apply, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/internal/lifecycle, desc: it is on the same row}
        feed:
          list-mode: lax
          files: ["${config-path}/internal/feed/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/lifecycle, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/internal/report, desc: it is on a higher row}
        subscriber:
          list-mode: lax
          files: ["${config-path}/internal/subscriber/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/lifecycle, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/internal/report, desc: it is on a higher row}
        install:
          list-mode: lax
          files: ["${config-path}/internal/install/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/feed, desc: it is on a higher row}
        citus:
          list-mode: lax
          files: ["${config-path}/citus/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/install, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/immediate, desc: it is on the same row}
        immediate:
          list-mode: lax
          files: ["${config-path}/immediate/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/install, desc: it is on a higher row}
        deferred:
          list-mode: lax
          files: ["${config-path}/deferred/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/immediate, desc: it is on a higher row}
        staging:
          list-mode: lax
          files: ["${config-path}/staging/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/deferred, desc: it is on a higher row}
        catalog:
          list-mode: lax
          files: ["${config-path}/internal/catalog/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/staging, desc: it is on a higher row}
        planner:
          list-mode: lax
          files: ["${config-path}/planner/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/catalog, desc: it is on a higher row}
            - {pkg: github.com/jackc/pgx, desc: the planner holds no connection}
        parse:
          list-mode: lax
          files: ["${config-path}/planner/internal/parse/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/planner$, desc: it is on a higher row}
        rel:
          list-mode: lax
          files: ["${config-path}/planner/internal/rel/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/planner$, desc: it is on a higher row}
            - {pkg: github.com/mqtd/mqtd/planner/internal/parse, desc: it is on a higher row}
        leaves:
          list-mode: lax
          files: ["${config-path}/internal/schedule/**", "${config-path}/internal/sqltext/**", "${config-path}/internal/pgtemp/**", "${config-path}/planner/schema/**", "${config-path}/internal/casefile/**", "!$test"]
          deny:
            - {pkg: github.com/mqtd/mqtd/, desc: a leaf imports nothing of this module}
        config:
          list-mode: lax
          files: ["${config-path}/internal/config/**", "!$test"]
          allow:
            - github.com/mqtd/mqtd/internal/schedule
          deny:
            - {pkg: github.com/mqtd/mqtd/, desc: config imports only schedule}
        pgtest:
          list-mode: lax
          files: ["${config-path}/internal/pgtest/**", "!$test"]
          allow:
            - github.com/mqtd/mqtd/internal/pgtemp
          deny:
            - {pkg: github.com/mqtd/mqtd/, desc: pgtest imports only pgtemp}
        test-support:
          list-mode: lax
          files: ["$all", "!$test", "!${config-path}/internal/plannertest/**"]
          deny:
            - {pkg: github.com/mqtd/mqtd/internal/pgtest, desc: it is for tests only}
        viper:
          list-mode: lax
          files: ["$all", "!${config-path}/internal/config/**"]
          deny:
            - {pkg: github.com/spf13/viper, desc: only internal/config imports viper}
        parser:
          list-mode: lax
          files: ["$all", "!${config-path}/planner/internal/parse/**"]
          deny:
            - {pkg: github.com/pganalyze/pg_query_go, desc: only planner/internal/parse imports the parser}

formatters:
  enable:
    - gofmt

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
