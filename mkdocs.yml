site_name: plm-cluster
site_dir: build/site
theme: readthedocs
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - index.md
  - Guide:
      - tutorial.md
      - guide/files.md
      - guide/markers.md
      - guide/pairs.md
      - guide/breeding.md
      - guide/genes.md
      - guide/clusters.md
  - Running it: [commands.md, options.md, python.md, equivalents.md]
  - Files: [inputs.md, convert.md, qc.md, outputs.md, report.md, store.md]
  - Analyses:
      - mapping.md
      - kinship.md
      - logistic.md
      - terms.md
      - nam.md
      - loci.md
      - epistasis.md
      - case-control.md
      - trials.md
      - predict.md
      - align.md
  - Clusters: [cluster.md, jobs.md, restarts.md]
  - Evidence: [methods.md, calibration.md, performance.md]
  - architecture.md
