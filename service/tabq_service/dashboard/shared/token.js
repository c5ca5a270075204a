// The bearer token, prompted for after a 401 and kept in sessionStorage.

const STORAGE_KEY = "tabq-token";
const dialog = document.getElementById("token-dialog");
const field = dialog.querySelector("input");
const forgetButton = document.getElementById("forget-token");
const cleanupCallbacks = [];

export function getStoredToken() {
  return sessionStorage.getItem(STORAGE_KEY);
}

/** Registers `job` to run before the token is cleared. */
export function registerTokenCleanup(job) {
  cleanupCallbacks.push(job);
}

/** Resolves when the request can be retried. Concurrent rejected requests share one dialog. */
export async function promptForToken(rejectedToken) {
  if (rejectedToken !== getStoredToken()) return;
  document.getElementById("token-refused").hidden = !rejectedToken;
  if (!dialog.open) dialog.showModal();
  await new Promise((resolve) => dialog.addEventListener("close", resolve, { once: true }));
}

dialog.addEventListener("submit", () => {
  sessionStorage.setItem(STORAGE_KEY, field.value.trim());
  field.value = "";
  forgetButton.hidden = false;
});

forgetButton.hidden = !getStoredToken();
forgetButton.addEventListener("click", async () => {
  await Promise.allSettled(cleanupCallbacks.map((job) => job()));
  sessionStorage.removeItem(STORAGE_KEY);
  location.reload();
});
