// Shows one frame at one least score. Bokeh passes in the arguments that viewer.py names.
if (cb_obj.origin === next || cb_obj.origin === previous) {
  const step = cb_obj.origin === next ? 1 : -1
  slider.value = Math.min(Math.max(slider.value + step, 1), captions.length)
  return
}
const frame = slider.value - 1
const level = Math.round(score.value * steps)

function show([all, shown, starts], isShown) {
  const data = {}
  for (const [name, column] of Object.entries(all.data)) {
    const rows = Array.from(column.slice(starts[frame], starts[frame + 1]))
    data[name] = rows.filter((_, i) => isShown(all.data, starts[frame] + i))
  }
  shown.data = data
}

if (cb_obj !== score) {
  backdrops.forEach(sources => show(sources, () => true))
}
const tally = layers.map(([name, sources, counts]) => {
  show(sources, (data, row) => data.first_level[row] <= level && level <= data.last_level[row])
  return `${name}: ${counts[frame][level]}`
})
caption.text = `${captions[frame]} ${tally.join(", ")}.`
