site_name: Rotated-box detection for aerial images
strict: true
use_directory_urls: false  # The built site can then be opened straight from a folder.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The default fonts would be loaded from the network.
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [packages/*/src, apps/*/src]
          options:
            heading_level: 3
            members_order: source
            separate_signature: true
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false

nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to guides:
      - how-to/install.md
      - how-to/maps.md
      - how-to/survey.md
      - how-to/error-bars.md
      - how-to/audit.md
      - how-to/fine-tune.md
      - how-to/export.md
      - how-to/gpus.md
      - how-to/long-runs.md
      - how-to/superres.md
      - how-to/surroundings.md
      - how-to/mmrotate.md
      - how-to/python.md
      - how-to/own-modules.md
      - how-to/add-a-label-format.md
      - how-to/add-a-result-format.md
  - Reference:
      - reference/commands.md
      - reference/python.md
      - reference/components.md
      - reference/settings.md
      - reference/labels.md
      - reference/imagery.md
      - reference/results.md
      - reference/model-files.md
  - Background:
      - background/fgaa-fpn.md
      - background/bayes-rcnn.md
      - background/superres.md
      - background/surroundings.md
      - background/calibration.md
      - background/hold-out.md
      - background/benchmarks.md
      - architecture.md
  - Glossary: glossary.md
