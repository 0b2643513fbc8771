# The R side of r_session.py. Each line of input names a task; arrays come and go as files of doubles in one folder.
arguments <- commandArgs(trailingOnly = TRUE)
setwd(arguments[1])
options(warn = -1)

reply <- function(...) {
  writeLines(paste(..., collapse = " "))
  flush(stdout())
}

receive <- function(name) readBin(name, "double", file.size(name) / 8)

load_data <- function(family) {
  shape <- receive("shape")
  y <<- drop(matrix(receive("y"), shape[1]))
  if (family == "cox") colnames(y) <<- c("time", "status")
  group <<- receive("group")
  starts <- receive("starts")
  X <<- if (length(starts)) {
    Matrix::sparseMatrix(i = receive("rows"), p = starts, x = receive("values"), dims = shape, index1 = FALSE)
  } else {
    matrix(receive("values"), shape[1])
  }
}

# Standardising would solve another problem. grpreg and ncvreg always do it, so their X is standardised already.
GLMNET_MODEL <- list(type.multinomial = "grouped", cox.ties = "breslow")
calls <- list(
  glmnet = function(penalty) c(quote(glmnet::glmnet), GLMNET_MODEL, standardize = FALSE, maxit = 1e8),
  sparsegl = function(penalty) c(quote(sparsegl::sparsegl), group = quote(group), standardize = FALSE, maxit = 1e9),
  ncvreg = function(penalty) {
    c(quote(ncvreg::ncvreg), penalty = toupper(penalty), max.iter = 1e7, convex = FALSE, returnX = FALSE)
  },
  grpreg = function(penalty) c(quote(grpreg::grpreg), grpreg_model(penalty), max.iter = 1e7),
  quantreg = function(penalty) list(quote(quantile_lasso)),
  glmnet_cv = function(penalty) c(quote(glmnet::cv.glmnet), GLMNET_MODEL, nfolds = 5),
  grpreg_cv = function(penalty) c(quote(grpreg::cv.grpreg), grpreg_model(penalty), nfolds = 5)
)

grpreg_model <- function(penalty) {
  list(group = quote(group), penalty = c(lasso = "grLasso", mcp = "grMCP", scad = "grSCAD")[[penalty]])
}

# quantreg sums the loss over the rows, and halves the penalty.
quantile_lasso <- function(X, y, family, tau, alpha) {
  quantreg::rq.fit.lasso(cbind(1, X), y, tau, c(0, rep(2 * nrow(X) * alpha, ncol(X))))
}

timed <- function(call) {
  set.seed(0)
  gc(full = FALSE)  # or it would pay for the garbage of sending the last answer
  start <- Sys.time()
  fit <- eval(call, globalenv())
  list(fit = fit, seconds = as.numeric(Sys.time() - start, units = "secs"))
}

# The alpha that was chosen, or each output's matrix of intercepts and coefficients.
send <- function(run, family) {
  values <- run$fit[["lambda.min"]]
  if (is.null(values)) {
    coefs <- coef(run$fit, drop = FALSE)
    if (family == "cox") coefs <- rbind(0, coefs)  # in place of an intercept
    values <- unlist(lapply(if (is.list(coefs)) coefs else list(coefs), as.matrix), use.names = FALSE)
  }
  writeBin(c(run$seconds, values), "answer")
  "done"
}

# A fork can be killed, and this process then lives on. Its first call pays for page faults, so a short one runs twice.
in_fork <- function(call, family, limit, short_run) {
  unlink("returned")
  job <- parallel::mcparallel(silent = TRUE, {
    run <- timed(call)
    file.create("returned")
    if (run$seconds < short_run) run$seconds <- min(run$seconds, timed(call)$seconds)
    send(run, family)
  })
  outcome <- parallel::mccollect(job, wait = FALSE, timeout = limit)
  if (is.null(outcome)) {
    stopped <- !file.exists("returned")
    if (stopped) tools::pskill(job$pid, tools::SIGKILL)
    outcome <- parallel::mccollect(job)
    if (stopped) return("stopped")
  }
  if (!identical(outcome[[1]], "done")) stop("the fork failed: ", outcome[[1]])
  "done"
}

# The words after the first three name the numeric arguments of the call.
perform <- function(task, family, penalty, ...) {
  if (task == "load") {
    load_data(family)
    return("done")
  }
  numbers <- sapply(as.character(c(...)), receive, simplify = FALSE)
  call <- as.call(c(calls[[task]](penalty), quote(X), quote(y), family = family, numbers))
  limits <- receive("limits")
  if (length(limits)) in_fork(call, family, limits[1], limits[2]) else send(timed(call), family)
}

packages <- arguments[-1]
reply(Filter(function(name) suppressMessages(requireNamespace(name, quietly = TRUE)), packages))
input <- file("stdin", "r")
while (length(line <- readLines(input, 1))) {
  words <- as.list(strsplit(line, " ")[[1]])
  reply(tryCatch(do.call(perform, words), error = function(error) gsub("\n", " ", conditionMessage(error))))
}
