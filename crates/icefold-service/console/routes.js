// Addresses within the console, such as #/table?name=default.db.events&x=device&y=site.

export function currentRoute() {
  const [, page, query] = /^#?\/?([^?]*)\??(.*)$/.exec(location.hash);
  return { page: page || "tables", parameters: new URLSearchParams(query) };
}

export function tableAddress(name, keys = {}) {
  return `#/table?${new URLSearchParams({ name, ...keys })}`;
}
