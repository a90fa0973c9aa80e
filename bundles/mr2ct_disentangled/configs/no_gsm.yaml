# Overlay: the method without the geometry similarity module.
slice_correspondence: true
similarity: false
