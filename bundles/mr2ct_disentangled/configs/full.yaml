# Overlay: the full method, the last row of the paper's table.
slice_correspondence: true
similarity: true
