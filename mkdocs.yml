site_name: underglass
site_dir: build/site
use_directory_urls: false  # so that the site opens from disk
hooks: [docs/mkdocs_hook.py]
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

# Paths start at the repository's root; see the hook.
nav:
  - Home: README.md
  - A video call: docs/call.md
  - Tutorial: docs/tutorial.md
  - Concepts: docs/concepts.md
  - How to:
      - docs/sdk.md
      - docs/streams.md
      - docs/depth.md
      - docs/own-panel.md
      - docs/training.md
      - docs/export.md
      - docs/jetson.md
      - docs/native.md
      - docs/models.md
  - Results: docs/results.md
  - Reference:
      - docs/reference.md
      - docs/recipe-keys.md
      - docs/formats.md
      - docs/licences.md
  - Project:
      - docs/architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
