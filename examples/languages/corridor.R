# Learns to walk from cell 0 to cell 4, with the packages curl and jsonlite. Run: Rscript corridor.R

agent <- paste0(Sys.getenv("TABQ_URL", "http://127.0.0.1:8700"), "/v1/agents/corridor:r")
retry_statuses <- c(408, 502, 503, 504)

send_request <- function(method, path, fields) {
  # By default toJSON rounds to four decimals.
  body <- jsonlite::toJSON(fields, auto_unbox = TRUE, digits = NA)
  handle <- curl::new_handle(customrequest = method, postfields = body, timeout = 10)
  # One key for every attempt, so a step is learned once. Keys from sample() would repeat after set.seed().
  key <- paste(Sys.info()[["nodename"]], basename(tempfile()))
  curl::handle_setheaders(handle, Authorization = paste("Bearer", Sys.getenv("TABQ_TOKEN")), "Idempotency-Key" = key)
  for (attempt in 1:10) {
    response <- tryCatch(curl::curl_fetch_memory(paste0(agent, path), handle), error = identity)
    if (!inherits(response, "error") && !response$status_code %in% retry_statuses) break
    Sys.sleep(0.2 * attempt)
  }
  if (inherits(response, "error")) stop(response)
  if (response$status_code >= 300) stop(rawToChar(response$content))
  jsonlite::fromJSON(rawToChar(response$content))
}

get_mask <- function(cell) c(cell > 0, TRUE)

invisible(send_request("PUT", "", list(actions = c("left", "right"), alpha = 1, epsilon = 0.1, gamma = 0.9)))
steps <- 0
for (episode in 1:20) {
  cell <- 0
  moves <- 0
  action <- send_request("POST", "/act", list(state = cell, mask = get_mask(cell)))$action
  while (!is.null(action)) {
    next_cell <- if (action == "right") cell + 1 else cell - 1
    moves <- moves + 1
    reply <- send_request("POST", "/step", list(
      state = cell, action = action, reward = -0.03125, next_state = next_cell,
      next_mask = get_mask(next_cell), terminated = next_cell == 4, truncated = moves == 10
    ))
    cell <- next_cell
    action <- reply$next_action
  }
  steps <- steps + moves
}
cat("Learned from", steps, "steps.\n")
