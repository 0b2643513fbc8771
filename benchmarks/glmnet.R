# The R side of r_session.py. Each line of input names a task; arrays come and go as files of doubles in one folder.
suppressMessages(library(glmnet))
folder <- commandArgs(trailingOnly = TRUE)[1]

receive <- function(name) {
  path <- file.path(folder, name)
  readBin(path, "double", file.size(path) / 8)
}

timed <- function(expression) {
  gc(full = FALSE)  # or it would pay for the garbage of sending the last answer
  start <- Sys.time()
  fit <- suppressWarnings(expression)
  list(fit = fit, seconds = as.numeric(Sys.time() - start, units = "secs"))
}

tasks <- list(
  dense = function(family) {
    y <<- drop(matrix(receive("y"), receive("n")))
    X <<- matrix(receive("values"), NROW(y))
    0
  },
  sparse = function(family) {
    y <<- receive("y")
    starts <- receive("starts")
    shape <- c(length(y), length(starts) - 1)
    X <<- sparseMatrix(i = receive("rows"), p = starts, x = receive("values"), dims = shape, index1 = FALSE)
    0
  },
  path = function(family) {
    alphas <- receive("alphas")
    thresh <- receive("thresh")
    # Standardising, its default, would solve another problem.
    fit_path <- function(...) glmnet(X, y, family, lambda = alphas, standardize = FALSE, maxit = 1e8, ...)
    run <- timed(if (length(thresh)) fit_path(thresh = thresh) else fit_path())
    c(run$seconds, as.matrix(coef(run$fit)))
  },
  family_path = function(family) {
    alphas <- receive("alphas")
    if (family == "cox") colnames(y) <- c("time", "status")
    given <- Filter(length, list(thresh = receive("thresh"), offset = receive("offset")))
    fit_path <- function(X, alphas) {
      fixed <- list(standardize = FALSE, maxit = 1e8, type.multinomial = "grouped", cox.ties = "breslow")
      do.call(glmnet, c(list(quote(X), quote(y), family, lambda = alphas), fixed, given))
    }
    suppressWarnings(fit_path(X[, 1:2], alphas[1]))  # loads this family's functions
    run <- timed(fit_path(X, alphas))
    coefs <- coef(run$fit)
    if (family == "cox") coefs <- rbind(0, coefs)  # in place of an intercept
    c(run$seconds, unlist(lapply(c(coefs), as.matrix), use.names = FALSE))
  },
  cv = function(family) {
    set.seed(0)
    run <- timed(cv.glmnet(X, y, family = family, nfolds = 5))
    c(run$seconds, run$fit$lambda.min)
  }
)

# R loads its functions on first use, which is not to be timed.
corner <- matrix(sin((1:120)^2), 40)
for (X in list(corner, Matrix(corner, sparse = TRUE))) {
  for (family in c("gaussian", "binomial")) {
    cv.glmnet(X, rep(0:1, 20), family = family, nfolds = 3, nlambda = 5)
  }
}

input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- strsplit(line, " ")[[1]]
  writeBin(tasks[[words[1]]](words[2]), file.path(folder, "answer"))
  cat("done\n")
  flush(stdout())
}
