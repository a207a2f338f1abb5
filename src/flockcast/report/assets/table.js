// A table that sorts by any column, and draws only the rows that have been asked for.
const collator = new Intl.Collator("en", { numeric: true });

class Table {
  constructor(id, label, pageSize = Infinity) {
    Object.assign(this, { pageSize, shown: pageSize, sorted: null, descending: false });
    this.head = element("tr");
    this.body = element("tbody");
    this.more = element("button", { class: "show-more", onclick: () => this.showMore() });
    const table = element("table", {}, element("thead", {}, this.head), this.body);
    fill(id, element("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, table), this.more);
  }

  // A column has a `title` and a row's `value` to sort by. It may have a `hint` that explains it, a `format` of the
  // value and its row, a `kind` to style it by, and a test of whether the value is `poor`.
  draw(columns, rows, isChosen = () => false) {
    Object.assign(this, { columns: present(columns), rows, isChosen });
    this.head.replaceChildren(
      ...this.columns.map(({ title, hint, kind }) => {
        const button = element("button", { onclick: () => this.sortBy(title) }, title);
        return element("th", { scope: "col", class: kind }, button, hint && element("small", {}, hint));
      }),
    );
    this.drawRows();
  }

  sortBy(title) {
    this.descending = this.sorted === title && !this.descending;
    this.sorted = title;
    this.drawRows();
  }

  showMore() {
    this.shown += 4 * this.pageSize;
    this.drawRows();
  }

  ordered() {
    const column = this.columns.find(({ title }) => title === this.sorted);
    if (!column) return this.rows;
    return [...this.rows].sort((first, second) => {
      const [a, b] = [column.value(first), column.value(second)];
      if (a == null || b == null) return (a == null) - (b == null); // last, in either direction
      return (typeof a === "string" ? collator.compare(a, b) : a - b) * (this.descending ? -1 : 1);
    });
  }

  drawRows() {
    const cell = ({ title, value, format = String, kind, poor }, row) =>
      element(
        "td",
        { class: sentences(kind, poor?.(value(row)) && "poor") || null, "data-title": title },
        format(value(row), row),
      );
    const tableRow = (row) =>
      element("tr", { class: this.isChosen(row) && "chosen" }, ...this.columns.map((column) => cell(column, row)));
    this.body.replaceChildren(...this.ordered().slice(0, this.shown).map(tableRow));
    this.columns.forEach(({ title }, index) => {
      this.head.children[index].ariaSort = title !== this.sorted ? null : this.descending ? "descending" : "ascending";
    });
    this.more.hidden = this.rows.length <= this.shown;
    this.more.textContent = `Show more (${number(this.rows.length - this.shown)} left)`;
  }
}
