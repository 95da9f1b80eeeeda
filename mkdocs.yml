# The manual as a site. `make docs` builds it with Zensical, which reads MkDocs's format.
site_name: Hopline
site_dir: build/site

theme:
  # The system's fonts. The default ones come from Google, which is blocked in China.
  font: false
  features:
    - content.code.copy
    - navigation.footer
    - search.highlight

extra_css:
  - site.css

plugins:
  - search:
      # Chinese has no spaces between words, so each of its characters is searched as a word.
      separator: '[\s\-_,:!=\[\]()\\"`/，。、：；（）]+|\.(?!\d)|(?=\p{Script=Han})|(?<=\p{Script=Han})'

validation:
  invalid_links: true
  invalid_link_anchors: true

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - 中文教程: tutorial.zh-CN.md
  - How-to guides:
      - Work with links:
          - how-to/use-the-console.md
          - how-to/use-the-command-line.md
          - how-to/rename-a-link.md
          - how-to/make-go-links.md
          - how-to/add-a-domain.md
          - how-to/count-clicks-by-country.md
          - how-to/block-phishing-and-abuse.md
          - how-to/customise-visitor-pages.md
      - Link from apps and print:
          - how-to/print-branded-qr-codes.md
          - how-to/add-a-social-card.md
          - how-to/open-apps.md
          - how-to/tie-a-domain-to-apps.md
      - Move in:
          - how-to/migrate-from-another-shortener.md
          - how-to/move-from-yourls.md
          - how-to/import-and-export-links.md
          - how-to/import-clicks-from-logs.md
          - how-to/use-shlink-apps.md
          - how-to/keep-yourls-clients-working.md
      - Run campaigns:
          - how-to/run-an-sms-campaign.md
          - how-to/track-orders.md
          - how-to/share-a-report.md
          - how-to/send-events-with-webhooks.md
          - how-to/load-clicks-into-a-warehouse.md
      - Work with people:
          - how-to/manage-users-and-api-keys.md
          - how-to/set-up-single-sign-on.md
          - how-to/give-an-agency-access.md
          - how-to/offboard-a-user.md
          - how-to/erase-a-link-under-gdpr.md
      - Run a server:
          - how-to/set-up-https.md
          - how-to/deploy.md
          - how-to/back-up-and-restore.md
          - how-to/upgrade.md
          - how-to/monitor.md
      - Grow:
          - how-to/use-the-compiled-path.md
          - how-to/prepare-for-a-traffic-spike.md
          - how-to/put-a-cdn-in-front.md
          - how-to/run-a-cluster.md
          - how-to/move-to-a-cluster.md
          - how-to/add-redis-and-replicas.md
          - how-to/carry-clicks-with-redis-or-kafka.md
          - how-to/store-clicks-in-clickhouse.md
          - how-to/shard-and-replicate-clickhouse.md
          - how-to/shard-the-database.md
  - Reference:
      - reference/links.md
      - reference/codes.md
      - reference/redirects.md
      - reference/analytics.md
      - reference/import-files.md
      - reference/commands.md
      - reference/api.md
      - reference/shlink-api.md
      - reference/yourls-api.md
      - reference/permissions.md
      - reference/settings.md
      - reference/data-folder.md
      - reference/rate-limits.md
      - reference/metrics.md
  - Background:
      - background/compared-with-other-shorteners.md
      - background/architecture.md
      - background/glossary.md
      - background/unknown-codes.md
      - background/security-and-privacy.md
      - background/performance.md
      - background/capacity.md
      - background/testing.md
