// Calls the server with the token.

/**
 * Moves the token out of the address, so that a copied link or a screenshot does not give it away.
 * All tabs of this address share it. It is worth nothing once the inspector has stopped.
 */
export function takeToken() {
  const fragment = new URLSearchParams(location.hash.slice(1));
  if (!fragment.has("token")) return;
  localStorage.setItem("token", fragment.get("token"));
  fragment.delete("token");
  history.replaceState(null, "", fragment.size ? `#${fragment}` : location.pathname);
}

/** A list repeats its name, and null is left out. */
export const query = (values) =>
  new URLSearchParams(
    Object.entries(values).flatMap(([name, value]) => [value ?? []].flat().map((each) => [name, each])),
  );

// An account number past 2^53 must not be shown rounded.
const exactly = (_, value, context) =>
  Number.isInteger(value) && !Number.isSafeInteger(value) && /^-?\d+$/.test(context?.source)
    ? BigInt(context.source)
    : value;

async function call(method, path, values, body) {
  const headers = { authorization: `Bearer ${localStorage.getItem("token")}` };
  let response, text;
  try {
    response = await fetch(`api/${path}?${query(values)}`, { method, headers, body: JSON.stringify(body) });
    text = await response.text();
  } catch {
    throw new Error("The inspector does not answer, so this page may be out of date. Is it still running?");
  }
  if (response.headers.get("content-type") !== "application/json") {
    throw new Error(`The inspector failed with status ${response.status}. Its terminal says why.`);
  }
  const data = JSON.parse(text, exactly);
  if (!response.ok) throw Object.assign(new Error(data.error), { status: response.status, path: data.path, problem: data.problem });
  return data;
}

export const get = (path, values) => call("GET", path, values);
export const post = (path, values, body) => call("POST", path, values, body);
export const put = (path, values, body) => call("PUT", path, values, body);
