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
  - Running it: [commands.md, options.md, cluster.md, equivalents.md]
  - Files: [inputs.md, qc.md, outputs.md]
  - Analyses: [mapping.md, kinship.md, nam.md, epistasis.md, loci.md, trials.md, predict.md, align.md]
  - Evidence: [methods.md, calibration.md, performance.md]
  - architecture.md
