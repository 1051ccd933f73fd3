// Summing up and printing results.

export const median = (values) => [...values].sort((a, b) => a - b)[values.length >> 1];

// Prints a Markdown table whose first column holds the names.
export function printTable(head, rows) {
  const cell = (value) => (typeof value === 'number' ? value.toLocaleString('en', { maximumFractionDigits: 2 }) : (value ?? ''));
  const lines = [head, head.map((_, column) => (column ? '--:' : '---')), ...rows].map((row) => `| ${row.map(cell).join(' | ')} |`);
  console.log(`\n${lines.join('\n')}`);
}
