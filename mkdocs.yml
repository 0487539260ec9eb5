# The manual's site. Zensical builds it from this file: run `make docs`.
site_name: cavity
site_description: Belief propagation on discrete factor graphs
# Pages link to each other as files, so that the site can be read straight from a folder.
use_directory_urls: false

theme:
  # The reader's own fonts: nothing is fetched to build the site.
  font: false
  features: [navigation.sections, navigation.footer, search.highlight]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_style: numpy
            docstring_section_style: list
            inherited_members: true
            members_order: source
            merge_init_into_class: false
            show_bases: false
            show_root_heading: true
            show_source: false
            # Private members, and those that only the library's own modules use.
            filters:
              - "!^_"
              - "!^(elimination|rows|states_at|state_at|count_rows|target_indices|indices|distinct_indices|variable_axis|state_axis|solver|proposals|questions)$"

nav:
  - Home: index.md
  - Tutorials:
      - First steps: first-steps.md
      - Diagnosis: diagnosis.md
      - Coming from other libraries: coming-from.md
      - Belief propagation, step by step: textbook.md
      - A hidden Markov model: hidden-markov.md
      - Spin glasses: spin-glasses.md
      - BP, the default and Onsager: onsager.md
      - Denoising and stereo: images.md
      - From Sudoku to random 3-SAT: satisfiability.md
      - A threshold plot: threshold.md
  - How to:
      - Build a model: models.md
      - Add a kind of factor: factor-kinds.md
      - Ask questions: questions.md
      - Bayesian networks: networks.md
      - Fit a model to data: fitting.md
      - Choose a method: choosing-a-method.md
      - Get exact answers: exact-inference.md
      - Answer many rows: batches.md
      - Run belief propagation: belief-propagation.md
      - Judge an estimate: errors.md
      - Get bounds: bounds.md
      - Find and prove best states: best-states.md
      - Meet and count hard constraints: constraints.md
      - Solve a lattice: lattices.md
      - Solve spins in the plane or on a torus: planar.md
      - Sample by parallel tempering: sampling.md
      - Follow sequences: sequences.md
      - Train with PyTorch: pytorch.md
      - Draw pictures: pictures.md
      - Sweep the temperature: sweeps.md
      - Average over instances: disorder-averages.md
      - Study infinite random graphs: ensembles.md
      - Decode a code: codes.md
      - Measure error rates: error-rates.md
      - Decode quantum codes: quantum-codes.md
      - Shorten the first run: compiling.md
  - Reference:
      - API:
          - All names: api.md
          - reference/models.md
          - reference/questions.md
          - reference/results.md
          - reference/sequences.md
          - reference/files.md
          - reference/physics.md
          - reference/codes.md
          - reference/equations.md
      - Command line: command-line.md
      - Model files: files.md
      - Code files: code-files.md
      - Glossary: glossary.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md
