# Simulates a small study, and writes it with R's answers to it, which tests/test_r_answers.py compares with ours.
#
#     micromamba create -y -p renv -c conda-forge r-lme4 r-rrblup r-susier
#     cd tests/r && ../../renv/bin/Rscript answers.R
#
# versions.txt names the releases that wrote the files.

set.seed(1)
write_tsv <- function(table, name) {
  is_real <- vapply(table, is.double, NA)
  table[is_real] <- lapply(table[is_real], signif, 12)
  write.table(table, paste0(name, ".tsv"), sep = "\t", quote = FALSE, row.names = FALSE)
}
rows_of <- function(items, row) do.call(rbind, lapply(items, row))

# The study: three families, whose alleles come in runs along one chromosome.
n <- 180
m <- 40
family <- factor(rep(c("A", "B", "C"), each = n / 3))
frequencies <- matrix(runif(3 * m, 0.25, 0.75), 3)[family, ]
gametes <- function() {
  draws <- matrix(runif(n * m), n)
  for (marker in 2:m) draws[, marker] <- ifelse(runif(n) < 0.6, draws[, marker - 1], draws[, marker])
  draws < frequencies
}
G <- gametes() + gametes()
markers <- colnames(G) <- paste0("m", 1:m)
sex <- factor(sample(c("female", "male"), n, replace = TRUE))
age <- round(rnorm(n), 2)
loci <- 1.1 * G[, 7] - 0.9 * G[, 29] + 0.7 * (G[, 18] == 1) + 0.5 * G[, 12] * (sex == "male") +
  0.5 * (G[, 3] - 1) * (G[, 35] - 1)
y <- round(10 + loci + drop(G %*% rnorm(m, sd = 0.12)) + 0.5 * as.integer(family) + 0.4 * age + rnorm(n), 3)
status <- rbinom(n, 1, plogis(0.9 * G[, 7] - 0.7 * G[, 22] + 0.3 * age - 0.3))
fold <- sample(rep_len(1:3, n))
id <- paste0("s", 1:n)
write_tsv(data.frame(id, G), "genotypes")
write_tsv(data.frame(marker = markers, chrom = 1L, pos = 100000L * 1:m), "map")
write_tsv(data.frame(id, family, sex, age, fold, y, status), "pheno")

f_test <- function(smaller, larger) {
  test <- anova(smaller, larger)[2, ]
  data.frame(F = test$F, df = test$Df, p = test$`Pr(>F)`)
}
slope_of <- function(fit, term) {
  row <- coef(summary(fit))[term, ]
  data.frame(beta = row[[1]], se = row[[2]])
}
each_marker <- function(test) rows_of(markers, function(marker) data.frame(marker, test(G[, marker])))

# Single markers, by least squares.
null <- lm(y ~ family + age)
write_tsv(each_marker(function(g) {
  fit <- lm(y ~ family + age + g)
  cbind(slope_of(fit, "g"), f_test(null, fit)[c("F", "p")])
}), "scan")
write_tsv(each_marker(function(g) {
  h <- as.numeric(g == 1)
  fit <- lm(y ~ family + age + g + h)
  cbind(setNames(slope_of(fit, "h"), c("beta_dominance", "se_dominance")), f_test(lm(y ~ family + age + g), fit))
}), "dominance")
write_tsv(each_marker(function(g) f_test(null, lm(y ~ family + age + factor(g)))), "genotypic")
write_tsv(each_marker(function(g) {
  fit <- lm(y ~ family + age + sex * g)
  joint <- f_test(lm(y ~ family + age + sex), fit)
  product <- f_test(lm(y ~ family + age + sex + g), fit)[c("F", "p")]
  cbind(slope_of(fit, "sexmale:g"), product, F_joint = joint$F, p_joint = joint$p)
}), "by_sex")

# Forward regression. `columns_of` gives the columns that a marker adds.
forward <- function(columns_of) {
  design <- model.matrix(null)
  steps <- NULL
  for (step in 1:4) {
    before <- lm(y ~ 0 + design)
    tests <- rows_of(setdiff(markers, steps$marker), function(marker) {
      after <- lm(y ~ 0 + design + columns_of(G[, marker]))
      data.frame(marker, f_test(before, after), rss = deviance(after))
    })
    steps <- rbind(steps, tests[which.min(tests$p), ])
    design <- cbind(design, columns_of(G[, steps$marker[step]]))
  }
  steps
}
write_tsv(forward(identity), "forward")
write_tsv(forward(function(g) model.matrix(~ 0 + family) * g), "nested")

# A status. The test of a scan is Rao's.
logistic <- function(formula) glm(formula, family = "binomial", control = glm.control(epsilon = 1e-14, maxit = 100))
write_tsv(each_marker(function(g) {
  test <- anova(logistic(status ~ age), logistic(status ~ age + g), test = "Rao")[2, ]
  data.frame(F = test$Rao, p = test$`Pr(>Chi)`)
}), "logistic_scan")
fit <- logistic(status ~ age + G[, "m7"] + G[, "m22"])
write_tsv(cbind(term = c("(Intercept)", "age", "m7", "m22"), rows_of(1:4, function(term) slope_of(fit, term))), "logistic_fit")

# Pairs: the 20 with the least p.
best_pairs <- function(test) {
  pairs <- rows_of(combn(markers, 2, simplify = FALSE), function(pair) {
    data.frame(marker1 = pair[1], marker2 = pair[2], test(G[, pair[1]], G[, pair[2]]))
  })
  head(pairs[order(pairs$p), ], 20)
}
write_tsv(best_pairs(function(a, b) {
  fit <- lm(y ~ family + age + a * b)
  test <- f_test(lm(y ~ family + age + a + b), fit)
  data.frame(slope_of(fit, "a:b"), stat = test$F, p = test$p)
}), "pairs")
write_tsv(best_pairs(function(a, b) {
  product <- slope_of(logistic(status ~ age + a * b), "a:b")
  wald <- (product$beta / product$se)^2
  data.frame(product, stat = wald, p = pchisq(wald, 1, lower.tail = FALSE))
}), "logistic_pairs")

# The mixed model, by rrBLUP. A plain scan is generalised least squares at the variances of the null model.
Z <- scale(G, scale = FALSE)
K <- tcrossprod(Z) / m
X <- cbind(1, age)
mixed <- rrBLUP::mixed.solve(y, K = K, X = X, SE = TRUE)
whitening <- solve(t(chol(diag(n) + mixed$Vu / mixed$Ve * K)))
write_tsv(each_marker(function(g) {
  white <- list(y = whitening %*% y, X = whitening %*% X, g = whitening %*% g)
  fit <- lm(y ~ 0 + X + g, white)
  cbind(slope_of(fit, "g"), f_test(lm(y ~ 0 + X, white), fit)[c("F", "p")])
}), "mixed_scan")

# GBLUP, with each fold held out in turn; and the markers' effects, by ridge regression.
held_out <- numeric(n)
variances <- data.frame(vg = mixed$Vu, ve = mixed$Ve)
for (number in 1:3) {
  fit <- rrBLUP::mixed.solve(ifelse(fold == number, NA, y), K = K, X = X)
  held_out[fold == number] <- (X %*% fit$beta + as.vector(fit$u))[fold == number]
  variances <- rbind(variances, data.frame(vg = fit$Vu, ve = fit$Ve))
}
write_tsv(data.frame(id, gebv = as.vector(mixed$u), se = as.vector(mixed$u.SE), held_out), "gblup")
write_tsv(cbind(fold = 0:3, variances), "gblup_variances")
write_tsv(data.frame(marker = markers, effect = as.vector(rrBLUP::mixed.solve(y, Z = Z, X = X)$u)), "gblup_effects")

# Fine mapping, by susieR.
fit <- susieR::susie(G + 0, y, L = 10, tol = 1e-9, max_iter = 10000)
set <- integer(m)
for (members in fit$sets$cs) set[members] <- min(members)
write_tsv(data.frame(marker = markers, pip = fit$pip, first_of_set = set), "susie")

# A trial of 25 lines at 3 sites with 2 blocks each, which has lost a fifth of its plots.
plots <- expand.grid(line = factor(paste0("L", 1:25)), block = factor(1:2), site = factor(c("east", "north", "west")))
plots$y <- with(plots, round(50 + rnorm(25, sd = 2)[line] + rnorm(6, sd = 3)[site:block] + rnorm(75)[line:site] + rnorm(150), 2))
plots <- plots[runif(150) > 0.2, ]
write_tsv(plots, "trial")
plots$place <- plots$site:plots$block
contrasts(plots$place) <- contr.sum(6)
control <- lme4::lmerControl("bobyqa", optCtrl = list(rhoend = 1e-12))
random <- lme4::lmer(y ~ place + (1 | line) + (1 | line:site), plots, control = control)
components <- with(as.data.frame(lme4::VarCorr(random)), setNames(vcov, grp))
write_tsv(data.frame(
  mean = lme4::fixef(random)[[1]],
  v_line = components[["line"]], v_line_env = components[["line:site"]], v_resid = components[["Residual"]]
), "trial_variances")
# With the lines fixed: by least squares, and with line x site held at its ratio in the random model.
ordinary <- coef(summary(lm(y ~ 0 + line + place, plots)))[1:25, ]
held_ratio <- lme4::getME(random, "theta")[["line:site.(Intercept)"]]
general <- lme4::lmer(
  y ~ 0 + line + place + (1 | line:site), plots,
  start = held_ratio, control = lme4::lmerControl(optimizer = NULL)
)
general <- coef(summary(general))[1:25, ]
write_tsv(data.frame(
  id = levels(plots$line), blue = general[, 1], se = general[, 2], blup = lme4::ranef(random)$line[[1]],
  ordinary_blue = ordinary[, 1], ordinary_se = ordinary[, 2]
), "trial_lines")

packages <- c("lme4", "rrBLUP", "susieR")
writeLines(c(R.version.string, paste(packages, vapply(packages, function(name) format(packageVersion(name)), ""))), "versions.txt")
