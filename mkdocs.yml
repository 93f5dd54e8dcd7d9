site_name: bayesarms
site_description: Bayesian bandits for application code, in the style of scikit-learn
use_directory_urls: false # so that the built site opens straight from disk
exclude_docs: "*.py*"
extra_css: [site.css]

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_section_style: list
            extensions: [docs/griffe_extension.py]
            filters: ["!^_", "!^(stack_key|make_posterior|evidence_shapes|prior_width|check_columns|fitted_prior|reads_features)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_overloads: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

nav:
  - Home: index.md
  - Basics:
      - Tutorial: tutorial.md
      - Agents: agents.md
      - Choosing a policy: choosing-a-policy.md
      - Priors: priors.md
  - Jobs:
      - Headline test: headline-test.md
      - Contextual bandits: contextual.md
      - Recommending: recommending.md
      - Revenue and pricing: pricing.md
      - Adversaries: adversaries.md
      - Nightly batch: nightly-batch.md
  - Measuring:
      - Simulation: simulation.md
      - Decisions: decisions.md
      - Stopping: stopping.md
      - From plan to verdict: experiments.md
      - Drift and delay: drift.md
      - Off-policy evaluation: off-policy.md
  - Serving:
      - Saving: saving.md
      - Production: production.md
      - Many machines: many-machines.md
  - Reference:
      - API: reference.md
      - Serving: serving-reference.md
      - The maths: maths.md
      - Extending: extending.md
      - Migrating: migrating.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
      - Compatibility: compatibility.md
