extends: m3
loss: {auxiliary: level_wise, weight: 1}
