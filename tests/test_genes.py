"""Annotations as Ensembl, NCBI, UCSC and gene finders write them, and the genes of a locus."""

import gzip

import numpy as np
import pytest

import plm_cluster
from plm_cluster import InputError
from plm_cluster.formats.genes import Annotation
from plm_cluster.genotypes import Places, chromosome_key

from .helpers import read_table
from .test_loci import NEAR, small_study

pytest.importorskip("gffutils")

FILES = {
    "ensembl.gff3": """##gff-version 3
1|x|chromosome|1|9000|.|.|.|ID=chromosome:1
###
1|x|gene|100|400|.|+|.|ID=gene:A;Name=a%3Bb;gene_id=A
1|x|mRNA|100|400|.|+|.|ID=transcript:A1;Parent=gene:A
1|x|pseudogene|700|900|.|-|.|ID=gene:B
1|x|pseudogene|700|900|.|-|.|ID=transcript:B1;Parent=gene:B
##FASTA
>1
ACGT
""",
    "gencode.gtf": """#!genome-build test
chr1|x|gene|100|400|.|+|.|gene_id "A"; gene_name "a;b"; level 2;
chr1|x|exon|100|200|.|+|.|gene_id "A"; transcript_id "A1";
chr1|x|gene|700|900|.|-|.|gene_id "B";
""",
    "ncbi.gff": """NC_000001.1|x|region|1|9000|.|+|.|ID=NC_000001.1:1..9000;chromosome=1;genome=chromosome
NC_000001.1|x|gene|100|400|.|+|.|ID=gene-A;Name=a%3Bb
NC_000001.1|x|pseudogene|700|900|.|-|.|ID=B
NT_000002.1|x|region|1|900|.|+|.|ID=NT_000002.1:1..900;chromosome=1;genome=genomic
NT_000002.1|x|gene|100|400|.|+|.|ID=unplaced
""",
    "araport.gff": """Chr1|x|gene|100|400|.|+|.|ID=A;Name=A;Note=one thing; another;symbol=a%3Bb
Chr1|x|experimental_result_region|.|.|.|+|.
Chr1 |x |ncRNA_gene |700 |900 |.|-|.|ID=Gene:B
""",
    "augustus.gff": """1|x|gene|100|400|.|+|.|ID=A; Name=a%3Bb ;
1|x|gene|700|900|0.9|-|.|B
""",
    "ucsc.gtf": """track name=genes
Chr01|x|exon|300|400|.|+|.|gene_id "A"; transcript_id "A1"; gene_name "a;b";
Chr01|x|exon|700|900|.|-|.|gene_id "B"; transcript_id "B1";
Chr01|x|exon|100|200|.|+|.|gene_id "A"; transcript_id "A2"; gene_name "a;b";
""",
}
SAVINGS = {
    "": str.encode,
    ".txt": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    ".gz": lambda text: gzip.compress(text.encode()),
}


@pytest.mark.parametrize("ending", SAVINGS)
@pytest.mark.parametrize("name", FILES)
def test_every_form_gives_the_same_genes(name, ending, tmp_path):
    path = tmp_path / (name + ending)
    path.write_bytes(SAVINGS[ending](FILES[name].replace("|", "\t")))
    annotation = Annotation(path)
    genes = annotation.within("1", 400, 700)[["gene", "name", "start", "end", "strand"]].fillna("")
    assert genes.to_numpy().tolist() == [["A", "a;b", 100, 400, "+"], ["B", "", 700, 900, "-"]]
    assert annotation.within("chr1", 401, 699).empty and annotation.within("10", 1, 9000).empty


def test_the_exons_of_a_gene_are_parsed_once(tmp_path, monkeypatch):
    exons = [
        f'1|x|exon|{start}|{start + 5}|.|+|.|exon_id "{start}"; gene_id "g{start // 100}";' for start in range(300)
    ]
    exons.append("1|x|exon|1|999|.|+|.|Parent=no-gene")
    (tmp_path / "genes.gtf").write_text("\n".join(exons).replace("|", "\t"))
    parsed = []
    attributes = Annotation._attributes
    monkeypatch.setattr(Annotation, "_attributes", lambda self, text: parsed.append(text) or attributes(self, text))
    genes = Annotation(tmp_path / "genes.gtf").within("1", 1, 999)[["gene", "start", "end"]]
    assert genes.to_numpy().tolist() == [["g0", 0, 104], ["g1", 100, 204], ["g2", 200, 304]]
    assert len(parsed) == 3


def test_a_letter_that_is_not_utf8_loses_no_gene(tmp_path):
    (tmp_path / "genes.gff").write_bytes("1\tx\tgene\t1\t9\t.\t+\t.\tID=A;Note=prot\xe9ine\n".encode("latin-1"))
    assert Annotation(tmp_path / "genes.gff").within("1", 1, 9)["description"].tolist() == ["prot\ufffdine"]


def test_accessions_with_no_chromosomes_are_told_of_ncbis_gff3(tmp_path):
    (tmp_path / "genes.gtf").write_text('NC_000067.7\tx\tgene\t1\t9\t.\t+\t.\tgene_id "A";\n')
    with pytest.raises(InputError, match="NCBI's whole GFF3"):
        Annotation(tmp_path / "genes.gtf").check_names(["1"])


@pytest.mark.parametrize("name", ["ensembl.gff3", "ncbi.gff"])
def test_a_marker_beyond_its_chromosomes_end_shows_another_assembly(name, tmp_path):
    (tmp_path / name).write_text(FILES[name].replace("|", "\t"))
    annotation = Annotation(tmp_path / name)
    chromosomes = ["chr2", "chr1"], np.array([0, 1, 1, -1])
    assert annotation.other_assembly(Places(*chromosomes, np.array([9999, 9000, 0, 9999]))) is None
    warning = annotation.other_assembly(Places(*chromosomes, np.array([5, 9001, 7, 0])))
    assert "chr1 ends at 9,000, and a marker lies at 9,001" in warning


def test_names_of_one_chromosome():
    groups = ["1 chr1 Chr01 chromosome_1 CHR1", "10 chr10", "X chrX x", "MT chrM", "0 chr00", "1A chr1A", "chr"]
    keys = [{chromosome_key(name) for name in group.split()} for group in groups]
    assert all(len(some) == 1 for some in keys) and len(set().union(*keys)) == len(groups)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("chr1\t100\t400\tA\n", "line 1, is not GFF3 or GTF"),
        ("##gff-version 3\n1 x gene 100 400 . + . ID=A\n", "line 2, is not GFF3 or GTF"),
        ("1\tx\tgene\t1e2\t400\t.\t+\t.\tID=A\n", "line 1, is not GFF3 or GTF"),
        ("1\tx\trepeat\t100\t400\t.\t+\t.\tID=A\n", "has no genes"),
        ("", "has no genes"),
    ],
)
def test_what_is_no_annotation(text, message, tmp_path):
    (tmp_path / "genes.gff").write_text(text)
    with pytest.raises(InputError, match=message):
        Annotation(tmp_path / "genes.gff")


@pytest.mark.usefixtures("rough_figures")
def test_the_genes_of_each_locus_and_its_figure(tmp_path):
    study = small_study(tmp_path)
    plm_cluster.scan(**study.options, trait="z", kinship="none", out=tmp_path / "scan")
    path = tmp_path / "genes.gff3"
    starts = range(10, 3000, 70)
    path.write_text("".join(f"chr1\tx\tgene\t{at}\t{at + 50}\t.\t+\t.\tID==g{at};Name=<b>$x$\n" for at in starts))
    found = plm_cluster.loci(tmp_path / "scan", genes=path, max_p=0.05, top=4, out=tmp_path / "loci", **NEAR)
    assert set(found.loci["chrom"]) == {"1", "2"}
    assert found.loci["n_genes"].isna().tolist() == (found.loci["chrom"] == "2").tolist()
    assert '--genes has no chromosome "2"' in found.run["warnings"][-1]
    for locus in found.loci.query("chrom == '1'").itertuples():
        genes = found.genes[found.genes["locus"] == locus.locus]
        expected = [at for at in starts if locus.start - 50 <= at <= locus.end]
        assert genes["start"].tolist() == expected and locus.n_genes == len(expected)
        assert genes["distance"].tolist() == [
            min(abs(base - locus.pos) for base in range(at, at + 51)) for at in expected
        ]
    assert read_table(tmp_path / "loci/genes.tsv")["gene"].str.startswith("'=g").sum() == len(found.genes) > 0
    page = plm_cluster.report(tmp_path / "loci", quiet=True).read_text()
    assert "&lt;b&gt;$x$" in page and page.count("A diamond is the lead") == len(found.loci)

    places = study.places
    places.loc[found.loci["marker"], "pos"] = 0
    path.write_text("".join(f"2\tx\tgene\t{at}\t{at + 50}\t.\t+\t.\tID=g{at}\n" for at in range(3000, 6000, 70)))
    unplaced = plm_cluster.loci(tmp_path / "scan", genes=path, map=places, max_p=0.05, top=4, **NEAR)
    lead = unplaced.loci.iloc[0]
    region = unplaced.regions.query(f"locus == {lead['locus']} and pos > 0")
    proxy = region["pos"][region["r2"].idxmax()]
    genes = unplaced.genes.query(f"locus == {lead['locus']}")
    assert genes["distance"].tolist() == [max(at - proxy, proxy - at - 50, 0) for at in genes["start"]] != []

    path.write_text("scaffold_7\tx\tgene\t1\t9\t.\t+\t.\tID=A\n")
    with pytest.raises(InputError, match='It has "scaffold_7", and they are on "1", "2"'):
        plm_cluster.loci(tmp_path / "scan", genes=path, **NEAR)
