"""From hits to loci: grouping, intervals and fine-mapping."""
