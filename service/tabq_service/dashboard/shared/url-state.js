// View state in the URL fragment, "#/page/id?name=value", so that a link or a reload restores the view.

export function getRoute() {
  const [, page, id = ""] = location.hash.split("?")[0].split("/");
  return { page, id: new URLSearchParams(`id=${id}`).get("id") }; // unlike decodeURIComponent, this accepts an unescaped %
}

function getSearchParams() {
  return new URLSearchParams(/\?.*/.exec(location.hash)?.[0]);
}

export function buildLink(path, values = {}) {
  const entries = Object.entries(values).filter(([, value]) => value !== null);
  const text = new URLSearchParams(entries).toString().replace(/%3A|%2C/g, decodeURIComponent);
  return `#/${path}${text && "?"}${text}`;
}

/** Returns null if the URL has no parameter `name`. */
export function getParam(name) {
  return getSearchParams().get(name);
}

export function getListParam(name) {
  const text = getParam(name);
  return text === "" ? [] : (text?.split(",") ?? null);
}

export function getCountParam(name) {
  return Math.max(0, parseInt(getParam(name)) || 0);
}

/** Merges `values` into the URL; null deletes a parameter. It adds no history entry. */
export function setParams(values) {
  const path = location.hash.split("?")[0].slice(2) || "agents";
  history.replaceState(null, "", buildLink(path, { ...Object.fromEntries(getSearchParams()), ...values }));
}

/** Binds `select` to the URL parameter `name`. Returns a function that sets the options and returns the selected one. */
export function bindSelect(select, name, onChange) {
  select.addEventListener("change", () => {
    setParams({ [name]: select.value });
    onChange();
  });
  return (options, defaultOption = options[0]) => {
    const currentOptions = [...select.options].map((option) => option.value);
    if (currentOptions.join("\n") !== options.join("\n"))
      select.replaceChildren(...options.map((text) => new Option(text, text)));
    const chosen = options.includes(getParam(name)) ? getParam(name) : defaultOption;
    if (select.value !== chosen) select.value = chosen; // assigning the same value would reset an open dropdown
    return chosen;
  };
}
