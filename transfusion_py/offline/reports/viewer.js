// Shows one frame. Bokeh passes in the arguments that viewer.py names.
const step = cb_obj.origin === next ? 1 : cb_obj.origin === previous ? -1 : 0
if (step !== 0) {
  slider.value = Math.min(Math.max(slider.value + step, 1), captions.length)
  return
}
const frame = slider.value - 1
for (const [all, shown, starts] of layers) {
  const data = {}
  for (const [name, column] of Object.entries(all.data)) {
    data[name] = column.slice(starts[frame], starts[frame + 1])
  }
  shown.data = data
}
caption.text = captions[frame]
